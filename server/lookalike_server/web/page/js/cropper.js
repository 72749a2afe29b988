// Chooses part of a picture, by dragging or with the arrow keys.

import { h, place } from "./dom.js";

const LEAST = 0.05;
const STEP = 0.05;
const PAUSE_MS = 300;
const MIDDLE = { left: 0.25, top: 0.25, right: 0.75, bottom: 0.75 };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

function moved({ left, top, right, bottom }, across, down) {
  const [x, y] = [clamp(across, -left, 1 - right), clamp(down, -top, 1 - bottom)];
  return { left: left + x, top: top + y, right: Math.min(right + x, 1), bottom: Math.min(bottom + y, 1) };
}

function resized({ left, top, right, bottom }, across, down) {
  return { left, top, right: clamp(right + across, left + LEAST, 1), bottom: clamp(bottom + down, top + LEAST, 1) };
}

/** Wraps `picture`. `choose` gets the box in fractions, or undefined for the whole. */
export function cropper(picture, label, choose) {
  const outline = h("span", { class: "crop", hidden: true });
  const element = h("div", { class: "cropper", tabindex: 0, role: "application", "aria-label": label }, picture, outline);
  let box, start, timer;

  function draw(shown) {
    outline.hidden = !shown;
    if (shown) place(outline, shown);
  }

  function settle(chosen, delay = 0) {
    draw((box = chosen));
    clearTimeout(timer);
    timer = setTimeout(() => choose(chosen), delay);
  }

  function pointOf(event) {
    const { left, top, width, height } = element.getBoundingClientRect();
    return [clamp((event.clientX - left) / width, 0, 1), clamp((event.clientY - top) / height, 0, 1)];
  }

  function dragged(event) {
    const [[left, right], [top, bottom]] = pointOf(event).map((end, axis) => [end, start[axis]].sort((a, b) => a - b));
    return { left, top, right, bottom };
  }

  element.onpointerdown = (event) => {
    if (event.button || !picture.querySelector("img")) return;
    start = pointOf(event);
    element.setPointerCapture(event.pointerId);
  };
  element.onpointermove = (event) => start && draw(dragged(event));
  element.onpointerup = (event) => {
    const chosen = start && dragged(event);
    if (chosen && chosen.right - chosen.left >= LEAST && chosen.bottom - chosen.top >= LEAST) settle(chosen);
  };
  element.onlostpointercapture = () => {
    start = null;
    draw(box);
  };
  element.onkeydown = (event) => {
    const step = ARROWS[event.key]?.map((way) => way * STEP);
    if (event.key === "Escape" && box) settle(undefined);
    if (!step || event.altKey) return;
    event.preventDefault();
    settle(box ? (event.shiftKey ? resized : moved)(box, ...step) : MIDDLE, PAUSE_MS);
  };
  return { element, reset: () => settle(undefined) };
}
