// The choice of a ranker, and of another to compare it with.

import { $, h } from "./dom.js";
import { state, update, watch } from "./state.js";

const serving = () => state.plugins.filter((plugin) => plugin.kind === "ranker" && plugin.serves.includes(state.mode));

/** The chosen ones, as far as they serve the present mode. */
export function chosenRankers() {
  const usable = (name) => (serving().some((ranker) => ranker.name === name) ? name : "");
  return { ranker: usable(state.ranker), rival: usable(state.rival) };
}

function fill(choice, none, prefix) {
  const options = serving().map(({ name, description }) => h("option", { value: name, title: description }, prefix + name));
  $(`#${choice}`).replaceChildren(new Option(none, ""), ...options);
  $(`#${choice}`).value = chosenRankers()[choice];
}

watch(["plugins", "mode"], () => {
  fill("ranker", "Automatic", "");
  fill("rival", "Compare with…", "Compare with ");
});
for (const choice of ["ranker", "rival"]) $(`#${choice}`).onchange = (event) => update({ [choice]: event.target.value });
