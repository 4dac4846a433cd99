/** The server's API. `archive.js` gives the same answers from an exported file. */

/** @import { Comparison, Details, Match, Plugin, Problem, Statistics, Update, View } from "./schema.js" */
/** @import { State } from "./state.js" */
/** @typedef {Record<string, string | number | boolean | null | string[]>} Query */

const token = new URLSearchParams(location.search).get("token") ?? "";

/** @param {string} path @param {Query} query */
function address(path, query = {}) {
  const url = new URL(`api/${path}`, location.href);
  for (const [key, values] of Object.entries({ token, ...query })) {
    for (const value of [values].flat()) if (value !== null) url.searchParams.append(key, String(value));
  }
  return url;
}

/** @param {string} path @param {Query} [query] */
async function answer(path, query) {
  const response = await fetch(address(path, query));
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `the server answered ${response.status}`);
}

/** @param {string} path @param {Query} [query] */
async function get(path, query) {
  return (await answer(path, query)).json();
}

/** @param {State} state */
function look({ plan, folds, around, hops }) {
  const opened = folds.filter((change) => !change.startsWith("-"));
  const closed = folds.filter((change) => change.startsWith("-")).map((change) => change.slice(1));
  return { plan, opened, closed, around, hops };
}

export const server = {
  offline: false,
  /** @param {number} id @param {State} state @returns {Promise<View>} */
  view: (id, state) => get(`functions/${id}/view`, look(state)),
  /** @param {number} id @param {string} box @param {number | null} plan @returns {Promise<Details>} */
  details: (id, box, plan) => get(`functions/${id}/boxes/${encodeURIComponent(box)}`, { plan }),
  /** @param {number} id @param {string} text @param {number | null} plan @returns {Promise<Match[]>} */
  search: (id, text, plan) => get(`functions/${id}/search`, { text, plan }),
  /** @param {number} id @param {string} value @param {number | null} plan @returns {Promise<Statistics>} */
  values: (id, value, plan) => get(`functions/${id}/values/${value}`, { plan }),
  /** @param {number} id @returns {Promise<unknown>} */
  profile: (id) => get(`functions/${id}/profile`),
  /** @param {number} id @param {number} plan @param {number} index @returns {Promise<Record<string, string>>} */
  code: (id, plan, index) => get(`functions/${id}/plans/${plan}/kernels/${index}/code`),
  /** @param {number} id @returns {Promise<Problem | null>} */
  problem: (id) => get(`functions/${id}/problem`),
  /** @param {number} first @param {number} second @returns {Promise<Comparison>} */
  compare: (first, second) => get("compare", { first, second }),
  /** @returns {Promise<Plugin[]>} */
  plugins: () => get("plugins"),
  /** @param {number} id @param {string} suffix @returns {Promise<Blob>} */
  exported: async (id, suffix) => (await answer(`functions/${id}/export/${suffix}`)).blob(),

  /**
   * Follows the stream, and reconnects when it breaks. Returns the way to stop.
   * @param {number | null} id @param {State} state @param {View | null} view
   * @param {(update: Update) => void} onUpdate @param {(refused: boolean) => void} onBreak
   */
  follow(id, state, view, onUpdate, onBreak) {
    const { table, timeline, profiled, selected } = state;
    const wants = { table, timeline, profiled, selected };
    const query = view ? { function: id, ...look(state), reduced: view.reduced, ...wants } : undefined;
    const source = new EventSource(address("stream", query));
    source.onmessage = (event) => onUpdate(JSON.parse(event.data));
    source.onerror = () => onBreak(source.readyState === EventSource.CLOSED);
    return () => source.close();
  },
};
