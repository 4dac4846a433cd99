/** What the reader has chosen. All of it is in the address, after the `#`, so a link or a reload keeps it. */

const TABLES = ["kernels", "ops", "scopes", "memory", "variables"];
const MOST_CHANGES = 100;

export const state = fromAddress();

/** @typedef {typeof state} State */

function fromAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  /** @param {string} key */
  const number = (key) => (/^\d{1,9}$/.test(given.get(key) ?? "") ? Number(given.get(key)) : null);
  /** @param {string} key */
  const list = (key) => given.get(key)?.split(",").filter(Boolean) ?? [];
  /** @param {string} key @param {string[]} choices */
  const choice = (key, choices) => choices.find((one) => one === given.get(key)) ?? choices[0];
  return {
    /** Null until the reader does something, so that the page may go on to a likelier function. */
    function: number("function"),
    page: choice("page", ["graph", "compare", "plugins"]),
    against: number("against"),
    /** Null for the graph as written, and else the plan whose kernels are shown; 0 is the latest. */
    plan: /** @type {number | null} */ (given.has("run") ? 0 : null),
    /** Groups and nodes that were opened, and after a `-` groups that were closed; the latest last. */
    folds: list("folds").slice(-MOST_CHANGES),
    around: given.get("around"),
    hops: Math.min(Math.max(number("hops") ?? 2, 1), 8),
    selected: given.get("selected"),
    table: choice("table", TABLES),
    timeline: given.has("timeline"),
    profiled: false,
    /** The panes that are hidden though they would show, or the reverse. */
    switched: list("switched"),
    cameras: Object.fromEntries(list("cameras").map((one) => [one.split("_")[0], one.split("_").slice(1)])),
    theme: choice("theme", ["", "light", "dark"]),
  };
}

let pending = 0;

/** Browsers limit how often the address may change, and a drag would pass that limit. */
export function saveState() {
  clearTimeout(pending);
  pending = setTimeout(() => {
    const cameras = Object.entries(state.cameras).map(([pane, place]) => [pane, ...place].join("_"));
    const fields = {
      function: state.function,
      page: state.page !== "graph" && state.page,
      against: state.against,
      run: state.plan !== null && 1,
      folds: state.folds.join(),
      around: state.around,
      hops: state.around && state.hops,
      selected: state.selected,
      table: state.table !== TABLES[0] && state.table,
      timeline: state.timeline && 1,
      switched: state.switched.join(),
      cameras: cameras.join(),
      theme: state.theme,
    };
    const set = Object.entries(fields).flatMap(([key, value]) => (value ? [[key, String(value)]] : []));
    history.replaceState(null, "", `#${new URLSearchParams(set)}`.replaceAll("%2C", ","));
  }, 60);
}

/** @param {string} id a group, or a node to bring into sight */
export function noteOpened(id) {
  const node = /^n\d+$/.test(id) ? Number(id.slice(1)) : Number.NaN;
  /** A group's id ends in its first node and the one after its last.
   * @param {string} change
   */
  const hides = (change) => {
    const [start, stop] = change.split("-").slice(-2).map(Number);
    return change.startsWith("-") && start <= node && node < stop;
  };
  const others = state.folds.filter((change) => change !== id && change !== `-${id}` && !hides(change));
  state.folds = [...others, id].slice(-MOST_CHANGES);
}

/** @param {string} id */
export function noteClosed(id) {
  const others = state.folds.filter((change) => change !== id && change !== `-${id}`);
  state.folds = [...others, `-${id}`].slice(-MOST_CHANGES);
}

/** For another graph, in which the same ids mean other things. */
export function forgetView() {
  Object.assign(state, { folds: [], around: null, selected: null, cameras: {}, profiled: false });
}

addEventListener("hashchange", () => location.reload());
