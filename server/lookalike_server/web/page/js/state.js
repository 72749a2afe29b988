// What the parts of the page share. Values are replaced, never changed in place.

export const state = {
  limits: {},
  plugins: [],
  collections: [],
  collection: null, // its name
  edition: 0, // rises when this page has added to it
  readsText: false,
  view: "browse",
  examples: [], // each has an `id`, a `file` or a `text`, and perhaps a `crop`
  mode: "like",
  conditions: [],
  ranker: "",
  rival: "", // the ranker to compare with
  marks: new Map(), // whether each judged id is right
  earlierMarks: [],
  pointed: null, // the id under the pointer, in the grid or the plot
};

const watchers = [];

/** Calls `react` after each update that changes one of the named values. */
export function watch(names, react) {
  watchers.push({ names, react });
}

export function update(changes) {
  const changed = Object.keys(changes).filter((name) => state[name] !== changes[name]);
  Object.assign(state, changes);
  for (const { names, react } of watchers) if (names.some((name) => changed.includes(name))) react();
}

export const currentCollection = () => state.collections.find(({ name }) => name === state.collection);
