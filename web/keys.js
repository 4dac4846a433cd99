/** The keys, and the dialog that lists them. */

import { toggleTheme } from "./bar.js";
import { button, byId, html, pairs } from "./elements.js";
import { ZOOM_STEP } from "./pane.js";
import { state } from "./state.js";

/** @import { Actions } from "./main.js" */
/** @import { Stage } from "./stage.js" */

/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };

/** @param {Actions} actions @param {Stage} stage */
export function startKeys(actions, stage) {
  const help = /** @type {HTMLDialogElement} */ (byId("help"));
  /** @param {string} key */
  const zoom = (key) => {
    for (const { camera } of stage.shown()) camera.zoom(key === "-" ? 1 / ZOOM_STEP : ZOOM_STEP);
  };
  const fit = () => {
    for (const { camera, layout } of stage.shown()) camera.fit(layout);
  };
  /** @type {[string[], string, string, (key: string) => void][]} */
  const bindings = [
    [["/"], "/", "Search", () => byId("search").focus()],
    [Object.keys(ARROWS), "↑ ↓ ← →", "Select the next box that way", (key) => actions.step(ARROWS[key])],
    [["g"], "g", "Go to the gradient, or back", actions.cross],
    [["Enter"], "Enter", "Open the selected group", actions.openSelected],
    [["Backspace"], "Backspace", "Close the group around it", actions.closeAround],
    [
      ["n"],
      "n",
      "Its neighbourhood, or all again",
      () => actions.around(state.around ? null : state.selected),
    ],
    [["r"], "r", "As written, or as run", actions.switchStage],
    [["l"], "l", "The timeline", () => actions.want({ timeline: !state.timeline })],
    [["+", "=", "-"], "+ −", "Zoom", zoom],
    [["f"], "f", "Fit the graphs", fit],
    [["t"], "t", "Light or dark", toggleTheme],
    [["Escape"], "Esc", "Clear the selection", () => actions.select(null)],
    [["?"], "?", "This list", () => help.showModal()],
  ];
  const close = button("×", "Close the list", () => help.close());
  help.append(
    html("header", {}, html("h2", {}, "Keys"), close),
    pairs(bindings.map(([, key, text]) => [key, text])),
  );
  byId("show-help").addEventListener("click", () => help.showModal());

  document.addEventListener("keydown", (event) => {
    const taken = event.key === "Enter" ? "button, summary, input, select, dialog" : "input, select, dialog";
    if (event.ctrlKey || event.metaKey || event.altKey || state.page !== "graph") return;
    if (/** @type {Element} */ (event.target).closest(taken)) return;
    const binding = bindings.find(([keys]) => keys.includes(event.key));
    if (!binding) return;
    event.preventDefault();
    binding[3](event.key);
  });
}
