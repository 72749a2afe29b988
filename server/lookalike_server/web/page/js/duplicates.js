// Groups of identical files and copies. They are looked for only once the view is opened.

import { call, newestOnly } from "./api.js";
import { openDetails } from "./details.js";
import { $, h } from "./dom.js";
import { where } from "./filter.js";
import { failed, loading, notice } from "./notices.js";
import { state, watch } from "./state.js";
import { thumbnail } from "./thumbnails.js";
import { counted, pictureFacts } from "./wording.js";

const PAGE = 120;
const [caption, list, notices, more] = [".caption", "#groups", ".notice-place", ".more"].map((part) => $(`#duplicates ${part}`));
const nextSignal = newestOnly();
let stale = true;
let pageToken, best;

function member(item) {
  const role = item === best ? "Best" : item.digest === best.digest ? "Identical" : "Copy";
  return h(
    "button",
    { class: "member", onclick: () => openDetails(item, { explain: false }) },
    thumbnail(item.id),
    h("span", {}, h("strong", { class: role.toLowerCase() }, role), item.picture && ` ${pictureFacts(item.picture)}`),
    h("span", { class: "hint" }, item.id),
  );
}

async function loadMore() {
  const signal = nextSignal();
  more.hidden = true;
  notices.replaceChildren(loading("Comparing the pictures…"));
  try {
    const limit = Math.min(PAGE, state.limits.hits);
    const page = await call("ListDuplicates", { collection: state.collection, where: where(), limit, pageToken }, signal);
    for (const { items, continued } of page.groups) {
      if (!continued || !list.children.length) {
        [best] = items;
        list.append(h("div", { class: "group", role: "group" }));
      }
      list.lastChild.append(...items.map(member));
    }
    pageToken = page.nextPageToken;
    more.hidden = !pageToken;
    const groups = list.children.length;
    if (groups) caption.textContent = `${counted(groups, "group")}${pageToken ? " so far" : ""} of duplicates. The best picture comes first.`;
    notices.replaceChildren(groups || pageToken ? "" : notice("right", "No duplicates", "No two are the same file, or copies of one picture."));
  } catch (error) {
    if (!signal.aborted) notices.replaceChildren(failed(error, restart));
  }
}

function restart() {
  [stale, pageToken, caption.textContent] = [false, "", ""];
  list.replaceChildren();
  loadMore();
}

watch(["collection", "edition", "conditions"], () => (stale = true));
watch(["collection", "edition", "conditions", "view"], () => stale && state.view === "duplicates" && restart());
more.onclick = loadMore;
