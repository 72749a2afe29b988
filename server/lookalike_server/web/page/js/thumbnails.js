// Pictures of stored items. They are fetched, not linked, so that the key travels in a header.

import { fetchThumbnail } from "./api.js";
import { h } from "./dom.js";
import { state } from "./state.js";
import { shortName } from "./wording.js";

// Browsers open six connections to a server, and a search must not wait behind pictures.
const AT_ONCE = 4;
const waiting = [];
const loaders = new WeakMap();
let running = 0;

const nearby = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearby.unobserve(target);
      waiting.push(target);
    }
    loadNext();
  },
  { rootMargin: "400px" },
);

function loadNext() {
  while (running < AT_ONCE && waiting.length) {
    const frame = waiting.shift();
    if (!frame.isConnected) continue;
    running++;
    loaders.get(frame)().finally(() => {
      running--;
      loadNext();
    });
  }
}

async function show(frame, name, getBlob) {
  const image = h("img", { alt: "", draggable: "false" });
  try {
    image.src = URL.createObjectURL(await getBlob());
    await new Promise((onload, onerror) => Object.assign(image, { onload, onerror }));
    frame.style.setProperty("--natural", image.naturalWidth / image.naturalHeight);
    frame.replaceChildren(image);
  } catch {
    frame.replaceChildren(h("span", { class: "unseen" }, name));
  } finally {
    URL.revokeObjectURL(image.src);
  }
}

/** Loads once it is near the screen. An item without a picture shows its name. */
export function thumbnail(id) {
  const frame = h("span", { class: "thumbnail" });
  const { collection } = state;
  loaders.set(frame, () => show(frame, shortName(id), () => fetchThumbnail(collection, id)));
  nearby.observe(frame);
  return frame;
}

/** The server reads formats, such as HEIC, that a browser may not. Those show their name too. */
export function preview(file) {
  const frame = h("span", { class: "thumbnail" });
  show(frame, file.name, () => file);
  return frame;
}
