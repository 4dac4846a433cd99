/** The bar along the top: the choice of function, its totals, the connection and the theme. */

import { byId, html, setText } from "./elements.js";
import { duration } from "./format.js";

/** @import { FunctionSummary, Live } from "./schema.js" */

const picker = /** @type {HTMLSelectElement} */ (byId("functions"));
let listed = "";

/** @param {(functionId: number) => void} onChoose */
export function startBar(onChoose) {
  picker.addEventListener("change", () => onChoose(Number(picker.value)));
  const root = document.documentElement;
  byId("theme").addEventListener("click", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  });
}

/** @param {FunctionSummary[]} functions @param {number | null} current */
export function showFunctions(functions, current) {
  const key = JSON.stringify([functions, current]);
  if (key === listed) return; // rebuilding would close the list under the pointer
  listed = key;
  /** @param {FunctionSummary} one */
  const label = ({ id, name }) =>
    functions.some((f) => f.name === name && f.id !== id) ? `${name} (${id})` : name;
  picker.replaceChildren(...functions.map((one) => html("option", { value: one.id }, label(one))));
  picker.value = String(current);
  picker.hidden = !functions.length;
}

/** @param {Live | null} live */
export function showTotals(live) {
  const totals = live?.calls
    ? [
        ["calls", live.calls.toLocaleString("en")],
        ["step", duration(live.step_seconds)],
        ["compile", duration(live.compile_seconds)],
      ]
    : [];
  byId("totals").replaceChildren(
    ...totals.map(([name, text]) => html("span", { "data-total": name }, name, html("b", {}, text))),
  );
}

/** @param {"connected" | "disconnected"} state */
export function showConnection(state) {
  const element = byId("connection");
  element.className = state;
  setText(element, state);
}
