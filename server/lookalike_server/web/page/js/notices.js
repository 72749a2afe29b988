// What stands in a view's place while it is loading, empty or broken.

import { h, icon } from "./dom.js";

export const loading = (text) => h("div", { class: "notice loading" }, h("span", { class: "spinner" }), h("p", {}, text));

export function notice(symbol, title, text, action) {
  const button = action && h("button", { class: "primary", onclick: () => action.run() }, action.label);
  return h("div", { class: "notice" }, icon(symbol), h("h2", {}, title), h("p", {}, text), button);
}

export function failed(error, retry) {
  const element = notice("info", "That did not work", error.message, { label: "Try again", run: retry });
  element.classList.add("failed");
  return element;
}
