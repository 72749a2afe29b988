// Rows of tiles: one stop for Tab, arrows within, and a glide when the order changes.

import { $ } from "./dom.js";
import { state, watch } from "./state.js";
import { showMark, tile } from "./tile.js";

const calm = matchMedia("(prefers-reduced-motion: reduce)");

export class Grid {
  #tiles = new Map();

  constructor(element, { ofHits }) {
    this.element = element;
    this.ofHits = ofHits;
    element.addEventListener("keydown", (event) => this.#step(event));
    element.addEventListener("focusin", (event) => this.#stopAt(event.target.closest(".tile")));
    if (!ofHits) return;
    watch(["marks"], () => this.#tiles.forEach(showMark));
    watch(["pointed"], () => this.#tiles.forEach((each, id) => each.classList.toggle("pointed", id === state.pointed)));
  }

  /** Hits are numbered from 1 if `ranked`, and the numbers of those that are `own` stand out. */
  show(items, { ranked = false, own = () => false } = {}) {
    const focused = [...this.element.children].findIndex((each) => each.contains(document.activeElement));
    const before = new Map(this.ofHits ? [...this.#tiles.values()].map((each) => [each, [each.offsetLeft, each.offsetTop]]) : []);
    this.#tiles = new Map(items.map((item) => [item.id, this.#tiles.get(item.id) ?? tile(item, { isHit: this.ofHits })]));
    const tiles = [...this.#tiles.values()];
    const present = [...this.element.children];
    if (present.every((each, place) => each === tiles[place])) this.element.append(...tiles.slice(present.length));
    else this.element.replaceChildren(...tiles);
    for (const [place, each] of ranked ? tiles.entries() : []) {
      $(".badge", each).textContent = place + 1;
      $(".badge", each).classList.toggle("own", own(items[place]));
    }
    if (this.ofHits) tiles.forEach(showMark);
    if (!calm.matches) for (const each of tiles) if (before.has(each)) glide(each, before.get(each));
    // The focus keeps its place, and so falls on the next picture to judge.
    const next = focused < 0 ? tiles[0] : (tiles.slice(focused).find((each) => !each.dataset.mark) ?? tiles.at(-1));
    if (next) this.#stopAt(next);
    if (next && focused >= 0) $(".face", next).focus({ preventScroll: true });
  }

  focus() {
    $(".face[tabindex='0']", this.element)?.focus({ preventScroll: true });
  }

  #stopAt(chosen) {
    $(".face[tabindex='0']", this.element)?.setAttribute("tabindex", -1);
    $(".face", chosen).tabIndex = 0;
  }

  #step(event) {
    const from = event.target.closest(".tile");
    const tiles = [...this.element.children];
    const find = {
      ArrowLeft: () => from.previousElementSibling,
      ArrowRight: () => from.nextElementSibling,
      ArrowUp: () => closest(from, tiles.filter((each) => each.offsetTop < from.offsetTop)),
      ArrowDown: () => closest(from, tiles.filter((each) => each.offsetTop > from.offsetTop)),
      Home: () => tiles[0],
      End: () => tiles.at(-1),
    }[event.key];
    if (!find || event.altKey) return;
    event.preventDefault();
    find()?.querySelector(".face").focus();
  }
}

/** In the nearest row, the tile that is most in line. */
function closest(from, tiles) {
  const rise = (each) => Math.abs(each.offsetTop - from.offsetTop);
  const drift = (each) => Math.abs(each.offsetLeft + each.offsetWidth / 2 - from.offsetLeft - from.offsetWidth / 2);
  return tiles.sort((a, b) => rise(a) - rise(b) || drift(a) - drift(b))[0];
}

function glide(element, [left, top]) {
  const [x, y] = [left - element.offsetLeft, top - element.offsetTop];
  if (x || y) element.animate({ translate: [`${x}px ${y}px`, "0 0"] }, { duration: 280, easing: "ease-out" });
}
