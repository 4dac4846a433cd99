/** The bars along the top: the choice of function and page, totals, the connection, exports and the theme. */

import { button, byId, html, setAttribute, setText } from "./elements.js";
import { duration, whole } from "./format.js";
import { source } from "./source.js";
import { saveState, state } from "./state.js";

/** @import { Actions } from "./main.js" */
/** @import { FunctionSummary, Live } from "./schema.js" */

const picker = /** @type {HTMLSelectElement} */ (byId("functions"));
let listed = "";

/** @param {Actions} actions */
export function startBar(actions) {
  document.body.classList.toggle("offline", source.offline);
  document.documentElement.dataset.theme = state.theme;
  picker.addEventListener("change", () => actions.choose(Number(picker.value)));
  byId("theme").addEventListener("click", toggleTheme);
  for (const control of byId("pages").querySelectorAll("button")) {
    control.addEventListener("click", () => actions.turnTo(control.value));
  }
  byId("as-written").addEventListener("click", () => state.plan !== null && actions.switchStage());
  byId("as-run").addEventListener("click", () => state.plan === null && actions.switchStage());
  byId("show-timeline").addEventListener("click", () => actions.want({ timeline: !state.timeline }));
  byId("nearer").addEventListener("click", () => actions.around(state.around, state.hops - 1));
  byId("farther").addEventListener("click", () => actions.around(state.around, state.hops + 1));
  byId("show-all").addEventListener("click", () => actions.around(null));
  const exports = /** @type {HTMLSelectElement} */ (byId("exports"));
  exports.addEventListener("change", () => {
    actions.save(exports.value);
    exports.value = "";
  });
}

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  state.theme = (state.theme || system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = state.theme;
  saveState();
}

/** Sets the controls to the state. */
export function showChoices() {
  for (const control of byId("pages").querySelectorAll("button")) {
    setAttribute(control, "aria-pressed", control.value === state.page);
  }
  setAttribute(byId("as-written"), "aria-pressed", state.plan === null);
  setAttribute(byId("as-run"), "aria-pressed", state.plan !== null);
  setAttribute(byId("show-timeline"), "aria-pressed", state.timeline);
  setText(byId("hops"), `Within ${state.hops} ${state.hops === 1 ? "step" : "steps"}`);
  byId("neighbourhood").hidden = !state.around;
  byId("timeline").hidden = !state.timeline;
  byId("graph").hidden = state.page !== "graph";
  byId("sheet").hidden = state.page === "graph";
}

/** @param {FunctionSummary[]} functions */
export function functionOptions(functions) {
  /** @param {FunctionSummary} one */
  const label = ({ id, name }) =>
    functions.some((f) => f.name === name && f.id !== id) ? `${name} (${id})` : name;
  return functions.map((one) => html("option", { value: one.id }, label(one)));
}

/** @param {FunctionSummary[]} functions @param {number | null} current @param {Actions} actions */
export function showFunctions(functions, current, actions) {
  const key = JSON.stringify([functions, current]);
  if (key === listed) return; // rebuilding would close the list under the pointer
  listed = key;
  picker.replaceChildren(...functionOptions(functions));
  picker.value = String(current);
  picker.hidden = !functions.length;

  const troubled = functions.filter(({ problem }) => problem);
  const one = troubled.find(({ id }) => id === current) ?? troubled[0];
  byId("problem").hidden = !one;
  if (!one) return;
  byId("problem").replaceChildren(
    html("b", {}, one.name),
    html("span", {}, one.problem ?? ""),
    button("Show where", "Show where it began", () => actions.showProblem(one.id)),
    button("×", "Hide this", () => {
      byId("problem").hidden = true;
    }),
  );
}

/** @param {Live | null} live */
export function showTotals(live) {
  byId("totals").hidden = !live?.calls;
  if (!live) return;
  const totals = {
    calls: whole(live.calls),
    step: duration(live.step_seconds),
    p95: duration(live.step_p95),
    compile: duration(live.compile_seconds),
  };
  for (const [name, text] of Object.entries(totals)) {
    setText(/** @type {Element} */ (document.querySelector(`[data-total=${name}] b`)), text);
  }
}

/** @param {"connected" | "disconnected"} status */
export function showConnection(status) {
  setAttribute(byId("connection"), "class", status);
  setText(byId("connection"), source.offline ? "exported" : status);
}

/** @param {string} message @param {Element[]} controls */
export function notify(message, ...controls) {
  byId("notice").hidden = !message;
  byId("notice").replaceChildren(message, ...controls);
}
