// One picture of a grid, with what can be done to it.

import { openDetails } from "./details.js";
import { $, h, iconButton } from "./dom.js";
import { mark } from "./marks.js";
import { addItem } from "./query.js";
import { state, update } from "./state.js";
import { thumbnail } from "./thumbnails.js";

/** A hit opens when clicked, and can be judged. Any other item becomes an example. */
export function tile(item, { isHit }) {
  const { id, picture } = item;
  const open = () => openDetails(item, { explain: isHit });
  const use = () => addItem(id);
  const toggle = (right) => () => mark(id, state.marks.get(id) === right ? undefined : right);
  // Each has a key, so Tab need not stop at them.
  const action = (name, label, run, kind) => iconButton(name, label, run, { class: `round ${kind}`, tabindex: -1 });
  const actions = isHit
    ? [
        action("right", "Right (Y)", toggle(true), "right"),
        action("close", "Wrong (N)", toggle(false), "wrong"),
        action("plus", "Add as example (E)", use, "use"),
      ]
    : [action("info", "Details (I)", open, "use")];
  const keys = { e: use, i: open, ...(isHit && { y: () => mark(id, true), n: () => mark(id, false) }) };

  const element = h(
    "div",
    {
      class: "tile",
      role: "listitem",
      "data-id": id,
      onpointerenter: () => update({ pointed: id }),
      onpointerleave: () => update({ pointed: null }),
      onfocusin: (event) => event.target.matches(":focus-visible") && update({ pointed: id }),
      onfocusout: () => update({ pointed: null }),
      onkeydown: (event) => event.ctrlKey || event.metaKey || event.altKey || event.repeat || keys[event.key.toLowerCase()]?.(),
    },
    h("button", { class: "face", tabindex: -1, "aria-label": id, title: id, onclick: isHit ? open : use }, thumbnail(id)),
    h("span", { class: "badge" }),
    h("span", { class: "actions" }, actions),
  );
  element.style.setProperty("--aspect", picture ? Math.min(Math.max(picture.width / picture.height, 0.66), 2.2) : 1.5);
  return element;
}

export function showMark(element) {
  const right = state.marks.get(element.dataset.id);
  element.dataset.mark = right === undefined ? "" : right ? "right" : "wrong";
  $(".right", element).ariaPressed = right === true;
  $(".wrong", element).ariaPressed = right === false;
}
