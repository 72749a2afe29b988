// One item up close: its metadata, and for a hit the regions that matched.

import { call, newestOnly } from "./api.js";
import { $, h, place } from "./dom.js";
import { addCondition } from "./filter.js";
import { addItem, searchFor, searchRequest } from "./query.js";
import { chosenRankers } from "./rankers.js";
import { state } from "./state.js";
import { thumbnail } from "./thumbnails.js";
import { letter, pictureFacts, shortName, texts } from "./wording.js";

const dialog = $("#details");
const nextSignal = newestOnly();

const closing = (act) => () => {
  dialog.close();
  act();
};

function filterButton(field, value) {
  const onclick = closing(() => addCondition({ field, test: "$in", value }));
  return h("button", { class: "chip", title: "Filter by this value", onclick }, value);
}

export function openDetails({ id, picture, metadata }, { explain }) {
  const signal = nextSignal();
  const frame = h("div", { class: "frame" }, thumbnail(id));
  frame.style.setProperty("--aspect", picture ? picture.width / picture.height : 1.5);
  const rows = [
    ["id", id],
    ...(picture ? [["picture", pictureFacts(picture)]] : []),
    ...(picture?.taken ? [["taken", picture.taken.replace("T", " ")]] : []),
    ...Object.keys(metadata).sort().map((field) => [field, texts(metadata[field]).map((text) => filterButton(field, text))]),
  ];
  $("#details-picture").replaceChildren(frame);
  $("#details-name").textContent = shortName(id);
  $("dl", dialog).replaceChildren(...rows.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
  $("#matches").replaceChildren();
  $("#search-for").onclick = closing(() => searchFor(id));
  $("#add-example").onclick = closing(() => addItem(id));
  $("#add-example").hidden = !state.examples.length;
  dialog.showModal();
  if (explain) showMatches(id, frame, signal);
}

async function showMatches(id, frame, signal) {
  try {
    // An item judged right comes first, so this explains it wherever it ranks.
    const alone = { relevant: [id], irrelevant: [], limit: 1, explain: true, ranker: chosenRankers().ranker };
    const { hits } = await call("Search", { ...(await searchRequest()), ...alone }, signal);
    if (hits[0]?.id !== id) return;
    hits[0].matches.forEach(({ similarity, box }, example) => {
      const colour = { "data-example": example % 4 };
      const badge = () => h("span", { class: "letter", ...colour }, letter(example));
      const words = `Similarity ${similarity.toFixed(2)}${box ? ", best in the box" : ""}`;
      $("#matches").append(h("li", {}, badge(), words));
      if (box) frame.append(place(h("span", { class: "region", ...colour }, badge()), box));
    });
  } catch (error) {
    if (!signal.aborted) $("#matches").append(h("li", { class: "warning" }, error.message));
  }
}

dialog.onclick = (event) => event.target === dialog && dialog.close();
