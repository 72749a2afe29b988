// While files are dragged over the page, offers to search with them or to add them.

import { addPhotos } from "./adding.js";
import { $ } from "./dom.js";
import { droppedFiles } from "./files.js";
import { addFiles } from "./query.js";
import { state } from "./state.js";

const overlay = $("#drop");
const hasFiles = (event) => event.dataTransfer.types.includes("Files");

addEventListener("dragenter", (event) => {
  if (!hasFiles(event) || $("dialog[open]")) return;
  $("#drop-search").hidden = !state.collection || !(state.conditions.length || $("#browse .tile"));
  overlay.hidden = false;
});

// Left to itself, the browser would leave the page to show the file.
addEventListener("dragover", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  for (const zone of overlay.children) zone.classList.toggle("over", zone.contains(event.target));
});

overlay.ondragleave = (event) => (overlay.hidden = !overlay.contains(event.relatedTarget));

addEventListener("drop", async (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  overlay.hidden = true;
  const use = { "drop-search": addFiles, "drop-add": addPhotos }[event.target.closest("#drop > *")?.id];
  use?.(await droppedFiles(event.dataTransfer));
});
