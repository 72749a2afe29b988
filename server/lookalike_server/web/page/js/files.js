// Reads the user's files.

import { state } from "./state.js";
import { fileSize } from "./wording.js";

export async function base64(file) {
  const most = Math.min(state.limits.image_bytes, 0.74 * state.limits.request_bytes);
  if (file.size > most) throw new Error(`The file has ${fileSize(file.size)}, and the server takes ${fileSize(most)}.`);
  if (!file.size) throw new Error("The file is empty.");
  const reader = new FileReader();
  await new Promise((resolve, reject) => {
    reader.onload = resolve;
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
  return reader.result.slice(reader.result.lastIndexOf(",") + 1);
}

/**
 * The content is part of the id, so two photos called IMG_0001.jpg are two items, and one photo dropped twice is one.
 * Browsers offer SHA-256 only over TLS or on loopback, so this is a pair of 32-bit multiplicative hashes.
 */
export function idFor(name, content) {
  let [first, second] = [0x811c9dc5, content.length];
  for (let place = 0; place < content.length; place++) {
    const code = content.charCodeAt(place);
    first = Math.imul(first ^ code, 0x01000193);
    second = Math.imul(second ^ (second >>> 15) ^ code, 0x85ebca6b);
  }
  const hash = [first, second].map((half) => (half >>> 0).toString(16).padStart(8, "0")).join("");
  return `uploads/${hash}/${name.toWellFormed()}`;
}

/** What was dropped, and the pictures in any folders among it. Must be called during the event. */
export async function droppedFiles({ items }) {
  const found = [...items]
    .filter((item) => item.kind === "file")
    .map((item) => (item.webkitGetAsEntry()?.isDirectory ? picturesIn(item.webkitGetAsEntry()) : item.getAsFile()));
  return (await Promise.all(found)).flat();
}

async function picturesIn(folder) {
  const reader = folder.createReader();
  const files = [];
  for (let entries; (entries = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
    for (const entry of entries.filter(({ name }) => !name.startsWith("."))) {
      if (entry.isDirectory) files.push(await picturesIn(entry));
      else if (/\.(jpe?g|jfif|png|webp|avif|gif|bmp|tiff?|hei[cf])$/i.test(entry.name)) {
        files.push(await new Promise((...ends) => entry.file(...ends)));
      }
    }
  }
  return files.flat();
}
