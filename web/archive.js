/** The answers inside an exported page. `exports/page.py` writes them. */

/** @import { server } from "./api.js" */
/** @import { Details, Live, View } from "./schema.js" */
/** @typedef {{views: Record<string, {view: View, live: Live}>, details: Record<string, Details>,
 *   tables: Record<string, Live>, matches: [number, string, string][], shapes: Record<string, string>,
 *   bytes: Record<string, number>}} Stored
 */

const MOST_MATCHES = 40;

/** @param {string} packed @returns {Promise<typeof server>} */
export async function openArchive(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const answers = await new Response(unpacked).json();

  /** @param {number} id @param {number | null} plan @returns {Stored} */
  const stored = (id, plan) => answers[`${id}/${plan === null ? "written" : "run"}`] ?? missing();
  return {
    offline: true,
    view: async (id, { plan, folds }) => viewAfter(stored(id, plan), folds.at(-1)),
    details: async (id, box, plan) => stored(id, plan).details[box] ?? missing(),
    search: async (id, text, plan) => {
      const words = text.toLowerCase().split(/\s+/);
      return stored(id, plan)
        .matches.map(([node, name, detail]) => ({ node, name, detail }))
        .filter(({ name, detail }) => words.every((word) => `${name} ${detail}`.toLowerCase().includes(word)))
        .slice(0, MOST_MATCHES);
    },
    problem: async (id) => answers[`${id}/problem`],
    compare: async (first, second) => answers[`compare/${first}/${second}`] ?? missing(),
    plugins: async () => answers.plugins,
    values: async () => missing(),
    profile: async () => missing(),
    code: async () => missing(),
    exported: async () => missing(),
    follow(id, { plan, table }, view, onUpdate) {
      const live = id !== null && view ? liveOf(stored(id, plan), view, table) : null;
      const timer = setTimeout(() => onUpdate({ functions: answers.functions, live }));
      return () => clearTimeout(timer);
    },
  };
}

/** Only the last change counts: the file has each group opened or closed on its own.
 * @param {Stored} stored @param {string | undefined} change
 */
function viewAfter({ views }, change) {
  if (!change) return views[""].view;
  const id = change.replace(/^-/, "");
  const part = id === change && !/^n\d/.test(id) ? "frames" : "boxes";
  /** @param {{view: View}} one */
  const shows = ({ view }) => view.panes.some((pane) => pane[part].some((item) => item.id === id));
  return (views[id === change ? `+${id}` : change] ?? Object.values(views).find(shows) ?? missing()).view;
}

/** @param {Stored} stored @param {View} view @param {string} table @returns {Live} */
function liveOf({ views, tables, shapes, bytes }, view, table) {
  const { live } = Object.values(views).find((one) => one.view === view) ?? views[""];
  const { times, memory, progress, timeline } = tables[table];
  return { ...live, shapes: { ...shapes, ...live.shapes }, bytes, times, memory, progress, timeline };
}

/** @returns {never} */
function missing() {
  throw new Error("this exported file does not hold that; the running inspector does");
}
