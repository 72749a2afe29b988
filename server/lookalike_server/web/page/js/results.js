// Searches whenever the query changes, and shows the rankings.

import { call, newestOnly } from "./api.js";
import { $, h } from "./dom.js";
import { noteFields } from "./filter.js";
import { Grid } from "./grid.js";
import { failed, loading, notice } from "./notices.js";
import { drawPlot } from "./plot.js";
import { searchRequest } from "./query.js";
import { chosenRankers } from "./rankers.js";
import { state, watch } from "./state.js";
import { leaning, pointsOf } from "./tradeoff.js";

const PAGE = 40;
const SUGGESTIONS = 6;
// The ends of the fronts rank last, so the plot needs all of a ranker's candidates.
const PLOTTED = 1200;

const [section, more, slider] = [$("#results"), $("#results .more"), $("#balance")];
const columns = [$("#first"), $("#second")].map((element) => ({ element, grid: new Grid($(".grid", element), { ofHits: true }) }));
const suggestions = new Grid($("#suggestions .grid"), { ofHits: true });
const nextSignal = newestOnly();
let answers = []; // one for each ranker: a SearchResponse with `points`, or an `error`
let wanted = PAGE;

const isPair = () => state.mode === "all_of" && state.examples.length === 2;

async function ask(ranker, place, signal) {
  const pair = isPair();
  const limit = Math.min(Math.max(wanted + 1, pair ? PLOTTED : 0), state.limits.hits);
  try {
    const answer = await call("Search", { ...(await searchRequest()), ranker, limit, suggestions: place ? 0 : SUGGESTIONS }, signal);
    noteFields(answer.hits);
    return { ...answer, points: pair ? pointsOf(answer.hits) : [] };
  } catch (error) {
    return { error, ranker, hits: [], suggestions: [], points: [] };
  }
}

async function search() {
  const signal = nextSignal();
  const { ranker, rival } = chosenRankers();
  const rankers = !state.examples.length ? [] : rival ? [ranker, rival] : [ranker];
  section.ariaBusy = true;
  if (!answers[0]?.hits.length) $("#first .notice-place").replaceChildren(loading("Searching…"));
  const answered = await Promise.all(rankers.map((name, place) => ask(name, place, signal)));
  if (signal.aborted) return;
  answers = answered;
  section.ariaBusy = false;
  show();
  // A tile that was chosen in another view is now hidden, and has taken the focus with it.
  if (!document.activeElement.checkVisibility() || document.activeElement === document.body) columns[0].grid.focus();
}

function show() {
  const balance = slider.valueAsNumber / 100;
  const orders = answers.map(({ hits, points }) => (points.length ? leaning(hits, points, balance) : hits));
  const pages = orders.map((hits) => hits.slice(0, wanted));
  const ids = pages.map((hits) => new Set(hits.map((hit) => hit.id)));
  columns.forEach((column, place) => showColumn(column, answers[place], pages[place] ?? [], ids[1 - place]));
  more.hidden = !orders.some((hits) => hits.length > wanted);

  const [first] = answers;
  $("#suggestions").hidden = !first?.suggestions.length;
  suggestions.show(first?.suggestions ?? []);
  $("#tradeoff").hidden = !first?.points.length;
  drawPlot(first?.points ?? [], ids[0], balance);
  const words = { 0: "Like A", 0.5: "Like both", 1: "Like B" }[balance] ?? (balance < 0.5 ? "Mostly A" : "Mostly B");
  slider.ariaValueText = $("#leaning").textContent = words;
}

/** `others` holds the ids in the other column, if there is one. */
function showColumn({ element, grid }, answer, hits, others) {
  element.hidden = !answer && grid !== columns[0].grid;
  const own = (hit) => others?.has(hit.id) === false;
  grid.show(hits, { ranked: true, own });
  const remark = others
    ? [" ", h("span", { class: "badge own" }, `${hits.filter(own).length} only here`)]
    : [". Mark hits to improve it."];
  const caption = hits.length ? ["Ranked by ", h("strong", {}, answer.ranker), ...remark] : [];
  $(".caption", element).replaceChildren(...caption);
  const nothing = () => notice("search", "No hits", "No other picture passes the filter and your marks.");
  $(".notice-place", element).replaceChildren(...(!answer || hits.length ? [] : [answer.error ? failed(answer.error, search) : nothing()]));
}

watch(["collection", "examples", "mode", "conditions"], () => {
  wanted = PAGE;
  slider.value = 50;
});
watch(["collection", "edition", "examples", "mode", "conditions", "ranker", "rival", "marks"], search);
slider.oninput = show;
more.onclick = () => {
  wanted += PAGE;
  search();
};
