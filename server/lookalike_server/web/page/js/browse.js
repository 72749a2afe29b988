// The collection, in order of id.

import { invitation } from "./adding.js";
import { call, newestOnly } from "./api.js";
import { $ } from "./dom.js";
import { noteFields, where } from "./filter.js";
import { Grid } from "./grid.js";
import { failed, loading, notice } from "./notices.js";
import { state, watch } from "./state.js";
import { counted } from "./wording.js";

const PAGE = 100;
const [caption, notices, more] = [".caption", ".notice-place", ".more"].map((part) => $(`#browse ${part}`));
const grid = new Grid($("#browse .grid"), { ofHits: false });
const nextSignal = newestOnly();
let items, after;

async function loadMore() {
  const signal = nextSignal();
  const chosen = { collection: state.collection, where: where() };
  more.hidden = true;
  notices.replaceChildren(loading("Loading pictures…"));
  try {
    const [page, total] = await Promise.all([
      call("ListItems", { ...chosen, after, limit: Math.min(PAGE, state.limits.hits) }, signal),
      !after && call("CountItems", chosen, signal),
    ]);
    items = [...items, ...page.items];
    after = page.nextAfter;
    noteFields(page.items);
    grid.show(items);
    more.hidden = !after;
    if (total && items.length) caption.textContent = `${counted(total.count, "picture")}. Click one to add it to the search.`;
    if (items.length || after) notices.replaceChildren();
    else if (chosen.where) notices.replaceChildren(notice("search", "Nothing passes the filter", "Remove a condition to see more."));
    else notices.replaceChildren(invitation("This collection is empty"));
  } catch (error) {
    if (!signal.aborted) notices.replaceChildren(failed(error, loadMore));
  }
}

watch(["collection", "edition", "conditions"], () => {
  [items, after, caption.textContent] = [[], "", ""];
  grid.show(items);
  if (state.collection) loadMore();
});

more.onclick = loadMore;
new IntersectionObserver((entries) => entries.at(-1).isIntersecting && loadMore(), { rootMargin: "600px" }).observe(more);
