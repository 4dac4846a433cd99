/** What a click or a key does. A view is fetched for a click; the stream only repaints it. */

import { notify, showChoices, showConnection, showFunctions, showTotals, startBar } from "./bar.js";
import { showComparison } from "./compare.js";
import { Dock } from "./dock.js";
import { button, byId, html, setText } from "./elements.js";
import { bytes, duration } from "./format.js";
import { startKeys } from "./keys.js";
import { drawPanel } from "./panel.js";
import { showPlugins } from "./plugins.js";
import { startSearch } from "./search.js";
import { boxTowards, holds, marksFor } from "./selection.js";
import { source } from "./source.js";
import { Stage } from "./stage.js";
import { forgetView, noteClosed, noteOpened, saveState, state } from "./state.js";
import { showTimeline } from "./timeline.js";

/** @import { Box, Details, FunctionSummary, Live, Problem, Update, View } from "./schema.js" */
/** @import { State } from "./state.js" */

/** What the source has answered. */
const shown = {
  functions: /** @type {FunctionSummary[]} */ ([]),
  id: /** @type {number | null} */ (null),
  view: /** @type {View | null} */ (null),
  boxes: /** @type {Box[]} */ ([]),
  details: /** @type {Details | null} */ (null),
  live: /** @type {Live | null} */ (null),
  /** The folds of the view that is drawn, to go back to if another cannot be loaded. */
  folds: /** @type {string[]} */ ([]),
};
let stopFollowing = () => {};
let [latestLoad, latestSelection] = [0, 0];

const actions = {
  select,
  show,
  choose,
  switchStage,
  showProblem,
  turnTo,
  open(/** @type {string} */ id) {
    noteOpened(id);
    state.around = null;
    return load(id);
  },
  close(/** @type {string} */ id) {
    noteClosed(id);
    state.around = null;
    return load(id);
  },
  openSelected() {
    const box = selectedBox();
    if (box?.role === "group") actions.open(box.id).then(() => show([box.span[0]], false));
  },
  closeAround() {
    const frame = selectedBox()?.frame;
    if (frame) actions.close(frame).then(() => select(frame));
  },
  step(/** @type {[number, number]} */ direction) {
    const next =
      shown.view && state.selected ? boxTowards(shown.view, state.selected, direction) : shown.boxes[0]?.id;
    if (next) select(next);
  },
  cross() {
    select(selectedBox()?.counterparts[0] ?? state.selected);
  },
  async around(/** @type {string | null} */ id, hops = state.hops) {
    if (source.offline || (!id && !state.around)) return;
    Object.assign(state, { around: id, hops: Math.min(Math.max(hops, 1), 8), cameras: {} });
    if (await load(null)) select(state.selected);
  },
  want(/** @type {Partial<State>} */ change) {
    Object.assign(state, change);
    if (change.table && shown.live) shown.live.times = null; // its rows are those of another table
    changed();
    paint();
    listen();
  },
  async profile(/** @type {boolean} */ wanted) {
    if (!wanted || shown.id === null) return actions.want({ profiled: false });
    if (state.plan !== null) await switchStage();
    if (await attempt("Timing each op on its own…", source.profile(shown.id)))
      actions.want({ profiled: true });
  },
  async save(/** @type {string} */ suffix) {
    const file =
      shown.id === null ? undefined : await attempt("Exporting…", source.exported(shown.id, suffix));
    if (!file) return;
    const href = URL.createObjectURL(file);
    html("a", { href, download: `graph.${suffix}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  },
};
/** @typedef {typeof actions} Actions */

const stage = new Stage(byId("panes"), byId("pane-switches"), actions);
const dock = new Dock(byId("dock"), actions);

/** @template Answer @param {string} waiting @param {Promise<Answer>} answer */
async function attempt(waiting, answer) {
  notify(waiting);
  try {
    const found = await answer;
    notify("");
    return found;
  } catch (error) {
    return void complain(/** @type {Error} */ (error).message);
  }
}

/** @param {string} message */
function complain(message) {
  notify(
    `${message}.`,
    button("×", "Dismiss", () => notify("")),
  );
}

/** The reader did something, so the page now stays with this function. */
function changed() {
  state.function = shown.id;
  saveState();
  showChoices();
}

/** @param {number} id @param {number[]} nodes of the graph as written, to show in it */
async function choose(id, nodes = []) {
  if (nodes.length) turnTo("graph");
  if (id !== shown.id || (nodes.length && state.plan !== null)) {
    forgetView();
    Object.assign(state, { function: id, plan: null, switched: [] });
    await start(id);
  }
  changed();
  await show(nodes);
}

/** @param {number | null} id */
async function start(id) {
  Object.assign(shown, { id, view: null, boxes: [], live: null, folds: [] });
  stage.clear();
  notify(id === null ? "Waiting for a compiled function…" : "Laying out the graph…");
  showFunctions(shown.functions, id, actions);
  describeSelection();
  turnTo(state.page);
  listen();
  if (id === null || !(await load(null)) || state.selected) return;
  if (shown.boxes.some(({ badge }) => badge === "conflict")) showProblem(id);
}

/** @param {string} page */
function turnTo(page) {
  state.page = page;
  saveState();
  showChoices();
  if (page === "plugins") showPlugins(byId("sheet"));
  if (page === "compare") showComparison(byId("sheet"), shown.functions, shown.id ?? 0, actions);
}

/** Whether the view is now the one that the state asks for.
 * @param {string | null} anchor what was just opened or closed; without one, the panes start afresh
 */
async function load(anchor) {
  const ticket = ++latestLoad;
  if (shown.id === null) return false;
  byId("stage").ariaBusy = "true";
  const view = await source.view(shown.id, state).catch((/** @type {Error} */ error) => error);
  if (ticket !== latestLoad) return false;
  byId("stage").ariaBusy = "false";
  if (view instanceof Error) {
    const wasUnusual = !shown.view && (state.plan !== null || state.folds.length > 0);
    Object.assign(state, { folds: shown.folds, plan: shown.view?.plan ?? null });
    if (wasUnusual) await load(null); // an old link must still show something
    complain(`The view could not be loaded: ${view.message}`);
    return false;
  }
  notify(view.reduced ? "The layout took too long, so fewer groups are open." : "");
  const wasDrawn = shown.view !== null;
  Object.assign(shown, { view, boxes: view.panes.flatMap((pane) => pane.boxes), folds: state.folds });
  state.plan = view.plan;
  if (!selectedBox()) state.selected = null;
  if (wasDrawn) changed();
  else showChoices();
  stage.draw(view, anchor);
  describeSelection();
  listen();
  return true;
}

/** Between the graph as written and as run, keeping the selection. */
async function switchStage() {
  const [before, twin] = [{ ...state }, shown.details?.twin ?? null];
  forgetView();
  state.plan = before.plan === null ? 0 : null;
  if (await load(null)) await show(twin === null ? [] : [twin]);
  else Object.assign(state, before);
}

/** Selects the first of `nodes`, after opening the groups that hide any of them.
 * @param {number[]} nodes @param {boolean} unfold if false, a group that holds it will do
 */
async function show(nodes, unfold = true) {
  if (!nodes.length) return;
  const holder = (/** @type {number} */ node) => shown.boxes.find((box) => holds(box, node));
  if (unfold && nodes.some((node) => holder(node)?.id !== `n${node}`)) {
    for (const node of nodes.toReversed()) noteOpened(`n${node}`);
    const wasNarrowed = state.around !== null;
    state.around = null;
    await load(wasNarrowed ? null : `n${nodes[0]}`);
  }
  select(holder(nodes[0])?.id ?? null);
}

/** @param {number} id */
async function showProblem(id) {
  const problem = await attempt("", source.problem(id));
  const nodes = [problem?.node, problem?.forward].flatMap((node) => node ?? []);
  await choose(id, nodes);
}

/** @param {string | null} id */
function select(id) {
  state.selected = id;
  changed();
  describeSelection();
  listen();
  const box = selectedBox();
  if (box) stage.reveal([box.id, ...box.counterparts, ...box.saved]);
}

function selectedBox() {
  return shown.boxes.find(({ id }) => id === state.selected);
}

async function describeSelection() {
  const [ticket, box, { id }, panel] = [++latestSelection, selectedBox(), shown, byId("panel")];
  shown.details = null;
  stage.mark(marksFor(box, null, shown.boxes));
  paint();
  if (!box || id === null) {
    panel.hidden = true;
    return;
  }
  const hasProblem = state.plan === null && shown.functions.some((one) => one.id === id && one.problem);
  const asked = Promise.all([source.details(id, box.id, state.plan), hasProblem ? source.problem(id) : null]);
  const answer = await asked.catch((/** @type {Error} */ error) => error);
  if (ticket !== latestSelection) return;
  panel.hidden = false;
  if (answer instanceof Error) return panel.replaceChildren(html("p", { class: "error" }, answer.message));
  /** @type {[Details, Problem | null]} */
  const [details, problem] = answer;
  const isCulprit = [problem?.node, problem?.forward].some((node) => box.id === `n${node}`);
  shown.details = details;
  panel.replaceChildren(...drawPanel(id, box, details, isCulprit ? problem : null, shown.boxes, actions));
  panel.scrollTop = 0;
  stage.mark(marksFor(box, details, shown.boxes));
  paint();
}

/** A hidden tab lets go of its stream: it costs the training nothing, and a browser allows only six. */
function listen() {
  stopFollowing();
  if (document.hidden && shown.view) return;
  stopFollowing = source.follow(shown.id, state, shown.view, receive, (refused) => {
    showConnection("disconnected");
    if (refused) notify("The token is missing or out of date. Open the whole address that was printed.");
  });
}

/** @param {Update} update */
function receive({ functions, live }) {
  showConnection("connected");
  const isNewList = String(functions.map(({ id }) => id)) !== String(shown.functions.map(({ id }) => id));
  shown.functions = functions;
  // Until the reader does something, show a failure or else the training step, even if it comes later.
  const wanted =
    functions.find(({ id }) => id === state.function) ??
    functions.findLast(({ problem }) => problem) ??
    functions.find(({ updates }) => updates) ??
    functions[0];
  if ((wanted?.id ?? null) !== shown.id) {
    if (shown.id !== null) {
      forgetView();
      state.plan = null;
    }
    return void start(wanted?.id ?? null);
  }
  if (!wanted) notify("Waiting for a compiled function…");
  if (isNewList && state.page === "compare") turnTo("compare");
  showFunctions(functions, shown.id, actions);
  const hasNewPlan = live?.plan !== shown.live?.plan;
  shown.live = live;
  if (hasNewPlan && shown.details && !shown.details.kernels.length && live?.plan) describeSelection();
  if (hasNewPlan && state.plan !== null && live) offerPlan(live.plan);
  paint();
}

/** The stream never lays a graph out again, so the graph as run stays with its plan until the reader asks.
 * @param {number | null} plan
 */
function offerPlan(plan) {
  const follow = () => {
    forgetView();
    state.plan = 0;
    load(null);
  };
  if (plan === state.plan) notify("");
  else notify("The function now runs another plan.", button("Show it", "Show the latest plan", follow));
}

/** Writes all that changes as the function runs into the elements that are there. */
function paint() {
  const { live } = shown;
  showTotals(live);
  dock.show(live, selectedBox());
  if (state.timeline) showTimeline(byId("lanes"), live?.timeline, selectedBox(), actions);
  if (!live) return;
  stage.showLive(live);
  write("data-value", (id) => live.shapes[id] ?? "");
  write("data-bytes", (id) => (id in live.bytes ? bytes(live.bytes[id]) : ""));
  write("data-time", (id) => {
    const [own, backward] = [live.heat[id], live.backward[id]];
    const text =
      own === undefined ? "none of its own" : own === null ? "fused into another's" : duration(own);
    return live.calls
      ? text + (backward ? `, and ${duration(backward)} in its gradient` : "")
      : "not run yet";
  });
}

/** @param {string} attribute @param {(id: string) => string} text */
function write(attribute, text) {
  for (const element of document.querySelectorAll(`[${attribute}]`)) {
    setText(element, text(element.getAttribute(attribute) ?? ""));
  }
}

startBar(actions);
startKeys(actions, stage);
startSearch(
  async (text) => (shown.id === null ? [] : source.search(shown.id, text, state.plan)),
  (node) => show([node]),
);
document.addEventListener("visibilitychange", listen);
turnTo(state.page);
listen();
