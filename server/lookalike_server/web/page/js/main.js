// Starts the page. Each part watches the state, and draws itself.

import { invitation } from "./adding.js";
import { call } from "./api.js";
import "./browse.js";
import { loadCollections } from "./collections.js";
import { $ } from "./dom.js";
import "./dropping.js";
import "./duplicates.js";
import "./examples.js";
import { failed, loading, notice } from "./notices.js";
import "./results.js";
import { state, update, watch } from "./state.js";
import "./views.js";

const welcome = $("#welcome");

async function start() {
  welcome.replaceChildren(loading("Connecting…"));
  try {
    const [{ limits }, { plugins }] = await Promise.all([call("GetLimits"), call("ListPlugins")]);
    update({ limits, plugins });
    await loadCollections();
    welcome.replaceChildren(invitation("Start with some photos"));
  } catch (error) {
    const locked = notice("info", "This server needs an API key", "Whoever runs it has one.", { label: "Enter the key", run: start });
    welcome.replaceChildren(error.reason === "UNAUTHENTICATED" ? locked : failed(error, start));
  }
}

watch(["collection"], () => {
  welcome.hidden = !!state.collection;
  $("#app").hidden = !state.collection;
});
start();
