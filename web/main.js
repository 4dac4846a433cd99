/** The page's state, and what changes it. A view is fetched on a click; the stream only repaints it. */

import { fetchView, follow } from "./api.js";
import { showConnection, showFunctions, showTotals, startBar } from "./bar.js";
import { byId, setText } from "./elements.js";
import { KernelTable } from "./kernels.js";
import { showPanel } from "./panel.js";
import { marksFor } from "./selection.js";
import { Stage } from "./stage.js";

/** @import { Folding } from "./api.js" */
/** @import { Box, Live, Update } from "./schema.js" */

const state = {
  functionId: /** @type {number | null} */ (null),
  picked: /** @type {number | null} */ (null),
  folding: /** @type {Folding} */ ({ opened: [], closed: [] }),
  boxes: /** @type {Map<string, Box>} */ (new Map()),
  selected: /** @type {string | null} */ (null),
  live: /** @type {Live | null} */ (null),
};
let stopFollowing = () => {};
let latestLoad = 0;

const actions = {
  select,
  open: (/** @type {string} */ id) => refold(id, "opened"),
  close: (/** @type {string} */ id) => refold(id, "closed"),
};
const stage = new Stage(byId("panes"), byId("pane-switches"), actions);
const kernelTable = new KernelTable(byId("kernels"), (kernel) => select(kernel.boxes[0] ?? null));

/** @param {number | null} functionId */
function choose(functionId) {
  Object.assign(state, { functionId, folding: { opened: [], closed: [] }, boxes: new Map(), live: null });
  stopFollowing();
  stage.clear();
  select(null);
  notify(functionId === null ? "" : "Laying out the graph…");
  load(null);
}

/** @param {string} id @param {"opened" | "closed"} list */
function refold(id, list) {
  const [opened, closed] = [state.folding.opened, state.folding.closed].map((ids) =>
    ids.filter((i) => i !== id),
  );
  state.folding = { opened, closed };
  state.folding[list].push(id);
  load(id);
}

/** @param {string | null} anchor the group that was just opened or closed */
async function load(anchor) {
  const ticket = ++latestLoad;
  if (state.functionId === null) return listen(state.folding);
  byId("stage").ariaBusy = "true";
  const view = await fetchView(state.functionId, state.folding).catch((/** @type {Error} */ error) => error);
  if (ticket !== latestLoad) return;
  byId("stage").ariaBusy = "false";
  if (view instanceof Error) {
    notify(`The graph could not be loaded: ${view.message}.`);
    if (anchor === null) listen(state.folding); // for the list of functions
    return;
  }
  notify(view.reduced ? "The layout took too long, so fewer groups are open." : "");
  state.boxes = new Map(view.panes.flatMap((pane) => pane.boxes.map((box) => [box.id, box])));
  stage.draw(view, anchor);
  describeSelection();
  listen({ ...state.folding, reduced: view.reduced });
}

/** @param {Folding} folding */
function listen(folding) {
  stopFollowing();
  stopFollowing = follow(state.functionId, folding, receive, (refused) => {
    showConnection("disconnected");
    if (refused)
      notify("The token is missing or out of date. Open the whole address that the inspector printed.");
  });
}

/** @param {Update} update */
function receive({ functions, live }) {
  showConnection("connected");
  // Until the reader picks one, show the training step, even if it is compiled after the page has loaded.
  const wanted =
    functions.find(({ id }) => id === state.picked) ??
    functions.find(({ updates }) => updates) ??
    functions[0];
  showFunctions(functions, wanted?.id ?? null);
  if ((wanted?.id ?? null) !== state.functionId) return choose(wanted?.id ?? null);
  if (!wanted) notify("Waiting for a compiled function…");
  state.live = live;
  paint();
}

/** @param {string | null} id */
function select(id) {
  state.selected = id;
  describeSelection();
  const box = selectedBox();
  if (box) stage.reveal([box.id, ...box.counterparts, ...box.saved]);
}

function selectedBox() {
  return state.boxes.get(state.selected ?? "");
}

function describeSelection() {
  showPanel(byId("panel"), selectedBox(), state.boxes, actions);
  paint();
}

/** Writes all that changes as the function runs into the elements that are there. */
function paint() {
  const { live } = state;
  showTotals(live);
  kernelTable.show(live?.kernels ?? [], state.selected);
  stage.mark(marksFor(selectedBox(), live?.kernels ?? []));
  if (live) stage.showLive(live);
  for (const element of document.querySelectorAll("[data-value]")) {
    setText(element, live?.shapes[element.getAttribute("data-value") ?? ""] ?? "");
  }
}

/** @param {string} message */
function notify(message) {
  byId("notice").hidden = !message;
  setText(byId("notice"), message);
}

startBar((functionId) => {
  state.picked = functionId;
  choose(functionId);
});
document.addEventListener("keydown", (event) => event.key === "Escape" && select(null));
choose(null);
