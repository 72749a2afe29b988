// Builds elements. A string child always becomes a text node.

export const $ = (selector, root = document) => root.querySelector(selector);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const h = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const icon = (name) => svg("svg", { class: "icon", "aria-hidden": true }, svg("use", { href: `#i-${name}` }));

export const iconButton = (name, label, onclick, attributes = {}) =>
  h("button", { "aria-label": label, title: label, onclick, ...attributes }, icon(name));

/** Lays an element over a part of its parent, given in fractions. */
export function place(element, { left, top, right, bottom }) {
  element.style.inset = [top, 1 - right, 1 - bottom, left].map((part) => `${100 * part}%`).join(" ");
  return element;
}

export const isTyping = (event) => event.target.matches?.("input:not([type=range], [type=radio]), select");

export function onFilesChosen(input, use) {
  input.addEventListener("change", () => {
    use([...input.files]);
    // Otherwise choosing the same file again would not count as a change.
    input.value = "";
  });
}
