// Lists, chooses and creates collections.

import { call, newestOnly } from "./api.js";
import { $ } from "./dom.js";
import { NO_QUERY } from "./query.js";
import { currentCollection, state, update, watch } from "./state.js";

const picker = $("#collection");
const dialog = $("#create");
const nextSignal = newestOnly();

const linked = () => new URLSearchParams(location.hash.slice(1)).get("collection");

function choose(name) {
  if (name === state.collection) return;
  history.replaceState(null, "", name ? `#${new URLSearchParams({ collection: name })}` : location.pathname);
  update({ ...NO_QUERY, collection: name, conditions: [], readsText: false, view: "browse" });
  const signal = nextSignal();
  if (!name) return;
  // A model that cannot be loaded is reported by the first search that needs it.
  call("GetCollection", { name, loadModels: true }, signal).then(
    ({ collection }) => update({ readsText: collection.readsText }),
    () => {},
  );
}

export async function loadCollections(preferred = linked()) {
  const { collections } = await call("ListCollections");
  update({ collections });
  choose((collections.find(({ name }) => name === preferred) ?? collections[0])?.name ?? null);
}

/** Gives whether one was created, which is then the chosen one. */
export function createCollection() {
  const form = $("form", dialog);
  const [hint, warning] = [$(".hint", form), $(".warning", form)];
  const { title, preset, create, cancel } = form.elements;
  const presets = state.plugins.filter(({ kind, name }) => kind === "preset" && name !== "vectors");
  preset.replaceChildren(new Option("The server's default", ""), ...presets.map(({ name }) => new Option(name)));
  preset.onchange = () => (hint.textContent = presets.find(({ name }) => name === preset.value)?.description ?? "");
  [hint.textContent, warning.hidden, dialog.returnValue] = ["", true, ""];
  cancel.onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    [create.disabled, warning.hidden] = [true, true];
    hint.textContent = "Loading the model. The first time, it is downloaded.";
    try {
      const { collection } = await call("CreateCollection", { name: title.value.trim(), preset: preset.value });
      await loadCollections(collection.name);
      dialog.close("created");
    } catch (error) {
      [warning.textContent, warning.hidden] = [error.message, false];
    }
    [create.disabled, hint.textContent] = [false, ""];
  };
  if (!dialog.open) dialog.showModal();
  title.select();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(!!dialog.returnValue), { once: true }));
}

watch(["collections", "collection"], () => {
  picker.replaceChildren(...state.collections.map(({ name }) => new Option(name, name, false, name === state.collection)));
  picker.hidden = !state.collections.length;
  $("#problem").textContent = currentCollection()?.problem ?? "";
  $("#problem").hidden = !currentCollection()?.problem;
  document.title = state.collection ? `${state.collection} · Lookalike` : "Lookalike";
});

picker.onchange = () => choose(picker.value);
$("#new-collection").onclick = createCollection;
addEventListener("hashchange", () => loadCollections());
