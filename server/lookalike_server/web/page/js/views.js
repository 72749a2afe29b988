// Switches between browsing, results and duplicates.

import { $ } from "./dom.js";
import { state, update, watch } from "./state.js";

const tabs = [...document.querySelectorAll("[data-view]")];
let shown = state.view;
let browsedTo = 0;

watch(["view", "examples", "collection"], () => {
  if (shown === "browse") browsedTo = scrollY;
  for (const tab of tabs) {
    tab.ariaCurrent = tab.dataset.view === state.view ? "page" : null;
    $(`#${tab.dataset.view}`).hidden = tab.dataset.view !== state.view;
  }
  $("[data-view=results]").disabled = !state.examples.length;
  scrollTo(0, state.view === "browse" ? browsedTo : 0);
  shown = state.view;
});

for (const tab of tabs) tab.onclick = () => update({ view: tab.dataset.view });

const wide = matchMedia("(min-width: 761px)");
wide.onchange = () => ($("#options").open = wide.matches);
wide.onchange();
