// The panel of examples.

import { cropper } from "./cropper.js";
import { $, h, iconButton, isTyping, onFilesChosen } from "./dom.js";
import { addExamples, addFiles, setExamples } from "./query.js";
import { state, update, watch } from "./state.js";
import { preview, thumbnail } from "./thumbnails.js";
import { letter, shortName } from "./wording.js";

const list = $("#examples");
const cards = new WeakMap();

function card(example) {
  const name = example.text ?? example.file?.name ?? shortName(example.id);
  const remove = () => {
    setExamples(state.examples.filter((other) => other !== example));
    $("#choose-example").focus();
  };
  const element = h("li", {}, h("span", { class: "letter" }), iconButton("close", `Remove ${name}`, remove, { class: "round" }));
  if (example.text) {
    element.prepend(h("q", {}, example.text));
    return element;
  }
  const picture = example.file ? preview(example.file) : thumbnail(example.id);
  const cropping = cropper(picture, `Crop ${name}: arrows move the box, Shift and arrows resize it, Escape clears it`, (crop) => {
    const before = example;
    example = { ...before, crop };
    cards.set(example, element);
    whole.hidden = !crop;
    setExamples(state.examples.map((other) => (other === before ? example : other)));
  });
  const whole = h("button", { class: "whole", hidden: true, onclick: cropping.reset }, "Use all");
  element.prepend(cropping.element);
  element.append(whole);
  return element;
}

watch(["examples"], () => {
  const { examples } = state;
  const elements = examples.map((example, place) => {
    if (!cards.has(example)) cards.set(example, card(example));
    const badge = $(".letter", cards.get(example));
    badge.textContent = letter(place);
    badge.dataset.example = place % 4;
    return cards.get(example);
  });
  // Cards that stay are not moved, which would take the focus from one that is being cropped.
  for (const element of [...list.children]) if (!elements.includes(element)) element.remove();
  list.append(...elements.filter((element) => !element.isConnected));
  $("#clear-query").hidden = !examples.length;
  $("#mode").hidden = examples.length < 2;
  $("#crop-hint").hidden = examples.every((example) => example.text);
});
watch(["mode"], () => ($(`#mode [value=${state.mode}]`).checked = true));
watch(["readsText"], () => ($("#describe").hidden = !state.readsText));

$("#mode").onchange = (event) => update({ mode: event.target.value, view: "results" });
$("#clear-query").onclick = () => setExamples([]);
$("#choose-example").onclick = () => $("#example-files").click();
onFilesChosen($("#example-files"), addFiles);

$("#describe").onsubmit = (event) => {
  event.preventDefault();
  const text = event.target.elements.text.value.trim();
  if (text) addExamples([{ text }]);
  event.target.reset();
};

document.addEventListener("paste", (event) => {
  const meantAsText = isTyping(event) && event.clipboardData.types.includes("text/plain");
  if (state.collection && !meantAsText) addFiles([...event.clipboardData.files]);
});
