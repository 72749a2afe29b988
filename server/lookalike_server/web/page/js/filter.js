// Conditions on metadata, all of which an item must pass.

import { $, h, icon } from "./dom.js";
import { state, update, watch } from "./state.js";
import { texts } from "./wording.js";

const TESTS = { $in: "is", $nin: "is not", $gte: "is at least", $lte: "is at most" };
const MOST_OFFERED = 100;
const form = $("#filter");
const seen = new Map();

// What is typed as 2020 may be stored as a number or as text, so both are tried. A number is passed on as it was
// typed, since JavaScript would round a long one.
function clause({ field, test, value }) {
  const ordered = test === "$gte" || test === "$lte";
  const literal = /^-?(0|[1-9]\d{0,17})(\.\d+)?$/.test(value) || (!ordered && /^(true|false)$/.test(value));
  const readings = [JSON.stringify(value), ...(literal ? [value] : [])];
  const compared = (operand) => `{${JSON.stringify(field)}:{"${test}":${operand}}}`;
  return ordered ? `{"$or":[${readings.map(compared)}]}` : compared(`[${readings}]`);
}

export const where = () => (state.conditions.length ? `{"$and":[${state.conditions.map(clause)}]}` : "");

export function addCondition(condition) {
  update({ conditions: [...state.conditions.filter((other) => clause(other) !== clause(condition)), condition] });
}

/** Remembers the items' fields and values, to offer them. */
export function noteFields(items) {
  for (const { metadata, picture } of items) {
    const fields = Object.entries(metadata).map(([field, value]) => [field, texts(value)]);
    for (const fact of ["width", "height", "format", "taken"]) {
      if (picture?.[fact]) fields.push([`picture.${fact}`, [String(picture[fact])]]);
    }
    for (const [field, values] of fields) {
      if (!seen.has(field)) seen.set(field, new Set());
      for (const value of values) if (seen.get(field).size < MOST_OFFERED) seen.get(field).add(value);
    }
  }
}

function chip(condition) {
  const words = `${condition.field} ${TESTS[condition.test]} ${condition.value}`;
  const onclick = () => update({ conditions: state.conditions.filter((other) => other !== condition) });
  return h("button", { class: "chip", "aria-label": `Remove the filter ${words}`, onclick }, h("span", {}, words), icon("close"));
}

const offer = (list, values) => list.replaceChildren(...[...values].sort().map((value) => h("option", { value })));

const { field, test, value } = form.elements;
test.append(...Object.entries(TESTS).map(([name, words]) => new Option(words, name)));
field.onfocus = () => offer($("#fields"), seen.keys());
value.onfocus = () => offer($("#values"), seen.get(field.value) ?? []);
form.onsubmit = (event) => {
  event.preventDefault();
  addCondition({ field: field.value, test: test.value, value: value.value });
  form.reset();
};

watch(["conditions"], () => $("#conditions").replaceChildren(...state.conditions.map(chip)));
watch(["collection"], () => seen.clear());
