/** The curves of the loss and the other scalar results, and each variable's gradient norm. */

import { axis, lineChart } from "./charts.js";
import { html, setAttribute, setText } from "./elements.js";
import { number, whole } from "./format.js";
import { figure, fillName, Table } from "./table.js";

/** @import { Actions } from "./main.js" */
/** @import { Curve, Live, Points, VariableRow } from "./schema.js" */

export class VariablesTab {
  #curves = html("div", { class: "overview" });
  #footnote = html("p", { class: "footnote" });
  /** @type {Table<VariableRow>} */
  #table;

  /** @param {Actions} actions */
  constructor(actions) {
    this.#table = new Table(
      [
        { title: "Variable", hint: "name", key: (row) => row.value.name, fill: name },
        { title: "Trend", hint: "growth of the gradient", key: growth, fill: trend },
        figure("‖∇‖", "gradient norm", lastNorm, (row) => latest(row.norms)),
      ],
      null,
      (row) => actions.show(row.nodes),
    );
    this.element = html("div", { id: "variables" }, this.#curves, this.#table.element, this.#footnote);
  }

  /** @param {Live | null} live @param {(row: VariableRow) => boolean} isLit */
  show(live, isLit) {
    const { results, variables, omitted, note } = live?.progress ?? { results: [], variables: [] };
    this.#curves.replaceChildren(...results.flatMap(curve));
    this.#table.show(variables, isLit);
    const more = omitted ? `and ${whole(omitted)} more` : "";
    setText(this.#footnote, note || (variables.length ? more : "This function has no variables."));
  }
}

/** @param {Curve} result */
function curve({ name, points }) {
  const { element, low, high, isLog } = lineChart(points, `${name} over the calls`);
  const range = low <= high ? `${number(low)} to ${number(high)}${isLog ? ", log scale" : ""}` : "";
  const [first, last] = [points[0], points[points.length - 1]].map(([call]) => whole(call));
  return [
    html("div", { class: "value" }, html("b", {}, name), html("span", { class: "type" }, latest(points))),
    element,
    axis(`call ${first}`, range, last),
  ];
}

/** @param {Points} points */
function latest(points) {
  const value = points.at(-1)?.[1];
  return value === undefined ? "" : value === null ? "not finite" : number(value);
}

/** @param {VariableRow} row */
function lastNorm({ norms }) {
  return norms.length ? (norms[norms.length - 1][1] ?? Number.POSITIVE_INFINITY) : -1;
}

/** @param {VariableRow} row */
function growth(row) {
  return row.norms[0]?.[1] ? lastNorm(row) / row.norms[0][1] : 0;
}

/** @param {HTMLTableCellElement} cell @param {VariableRow} row */
function name(cell, { value, training }) {
  fillName(cell, value.name, training === "trained" ? value.shape : `${value.shape} · ${training}`);
  setAttribute(cell, "data-training", training);
}

/** @param {HTMLTableCellElement} cell @param {VariableRow} row */
function trend(cell, { value, norms }) {
  cell.replaceChildren(norms.length ? lineChart(norms, `Gradient norm of ${value.name}`).element : "");
}
