// Judgements of hits as right or wrong.

import { $, h, icon, isTyping } from "./dom.js";
import { state, update, watch } from "./state.js";
import { thumbnail } from "./thumbnails.js";
import { shortName } from "./wording.js";

/** `right` is true or false, or undefined to withdraw the mark. */
export function mark(id, right) {
  if (state.marks.get(id) === right) return;
  const marks = new Map(state.marks);
  if (right === undefined) marks.delete(id);
  else marks.set(id, right);
  update({ marks, earlierMarks: [...state.earlierMarks, state.marks] });
}

function undo() {
  const { earlierMarks } = state;
  if (earlierMarks.length) update({ marks: earlierMarks.at(-1), earlierMarks: earlierMarks.slice(0, -1) });
}

function token(id, right) {
  const label = `${shortName(id)} is ${right ? "right" : "wrong"}. Withdraw the mark`;
  const attributes = { class: right ? "right" : "wrong", "aria-label": label, title: label, onclick: () => mark(id) };
  return h("button", attributes, thumbnail(id), icon(right ? "right" : "close"));
}

let tokens = new Map();
watch(["marks"], () => {
  const entries = [...state.marks].map(([id, right]) => [`${right} ${id}`, tokens.get(`${right} ${id}`) ?? token(id, right)]);
  tokens = new Map(entries);
  $("#marks").replaceChildren(...tokens.values());
  $("#judged").hidden = !tokens.size;
});
watch(["earlierMarks", "view"], () => ($("#undo").hidden = !state.earlierMarks.length || state.view !== "results"));

$("#undo").onclick = undo;
document.addEventListener("keydown", (event) => {
  if (isTyping(event) || $("dialog[open]") || state.view !== "results") return;
  if (event.key.toLowerCase() === (event.ctrlKey || event.metaKey ? "z" : "u")) undo();
});
