/** The table of kernels, slowest first. */

import { html, setText } from "./elements.js";
import { duration, gigaflops, percent } from "./format.js";
import { heatLevel, totalSeconds } from "./heat.js";

/** @import { KernelTime } from "./schema.js" */

const MOST_ROWS = 100;

export class KernelTable {
  /** @type {KernelTime[]} */
  #shown = [];
  #summary = html("span", { class: "summary" });
  #body = html("tbody");
  #footnote = html("p", { class: "footnote" });

  /** @param {HTMLElement} element @param {(kernel: KernelTime) => void} onPick */
  constructor(element, onPick) {
    const titles = ["Fused ops", "Median", "Share", "GFLOP/s"].map((title) =>
      html("th", { scope: "col" }, title),
    );
    const table = html("table", {}, html("thead", {}, html("tr", {}, ...titles)), this.#body);
    element.append(
      html("header", {}, html("h2", {}, "Kernels"), this.#summary),
      html("div", { class: "scroller" }, table, this.#footnote),
    );
    /** @param {Event} event */
    const pick = (event) => {
      const row = /** @type {Element} */ (event.target).closest("tr");
      if (row) onPick(this.#shown[row.sectionRowIndex]);
    };
    this.#body.addEventListener("click", pick);
    this.#body.addEventListener("keydown", (event) => event.key === "Enter" && pick(event));
    this.show([], null);
  }

  /** Rows are rewritten in place, so that a click or the focus survives an update.
   * @param {KernelTime[]} kernels @param {string | null} selected
   */
  show(kernels, selected) {
    this.#shown = kernels.toSorted((a, b) => b.seconds - a.seconds).slice(0, MOST_ROWS);
    const [total, most] = [totalSeconds(kernels), this.#shown[0]?.seconds ?? 0];
    const { rows } = this.#body;
    while (rows.length > this.#shown.length) this.#body.deleteRow(-1);
    while (rows.length < this.#shown.length) this.#body.append(emptyRow());
    this.#shown.forEach((kernel, index) => {
      fillRow(rows[index], kernel, total, most);
      rows[index].classList.toggle("lit", selected !== null && kernel.boxes.includes(selected));
    });
    const rest = kernels.length - this.#shown.length;
    const more = rest ? `and ${rest.toLocaleString("en")} faster ones` : "";
    setText(
      this.#summary,
      kernels.length ? `${kernels.length.toLocaleString("en")} · ${duration(total)}` : "",
    );
    setText(this.#footnote, kernels.length ? more : "Times appear when the function runs.");
  }
}

function emptyRow() {
  const parts = ["label", "scope", "bar"].map((name) => html("div", { class: name }));
  return html("tr", { tabindex: 0 }, html("td", {}, ...parts), html("td"), html("td"), html("td"));
}

/** @param {HTMLTableRowElement} row @param {KernelTime} kernel @param {number} total @param {number} most */
function fillRow(row, { label, scope, pane, seconds, flops }, total, most) {
  const [ops, time, share, rate] = row.cells;
  const [name, place, bar] = ops.children;
  setText(name, label);
  setText(place, [pane === "updates" ? "update" : "", scope].filter(Boolean).join(" · "));
  setText(time, duration(seconds));
  setText(share, percent(total ? seconds / total : 0));
  setText(rate, gigaflops(flops, seconds));
  ops.title = label;
  row.dataset.heat = String(heatLevel(seconds, most));
  /** @type {HTMLElement} */ (bar).style.width = `${most ? (100 * seconds) / most : 0}%`;
}
