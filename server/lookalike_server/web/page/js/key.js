// Keeps the API key for this tab, and asks for it.

import { $ } from "./dom.js";

const dialog = $("#key");
const form = $("form", dialog);
let asking = null;

export const storedKey = () => sessionStorage.getItem("key");

/** Gives whether a key was entered. Calls that are refused together share one prompt. */
export function askForKey({ refused }) {
  asking ??= new Promise((resolve) => {
    form.reset();
    $(".warning", dialog).hidden = !refused;
    let entered = false;
    form.onsubmit = () => {
      sessionStorage.setItem("key", form.elements.key.value.trim());
      $("#change-key").hidden = false;
      entered = true;
    };
    dialog.onclose = () => {
      asking = null;
      resolve(entered);
    };
    dialog.showModal();
  });
  return asking;
}

$("#change-key").hidden = !storedKey();
$("#change-key").onclick = async () => {
  if (await askForKey({ refused: false })) location.reload();
};
