/** The memory of the plan: at its peak, and tensor by tensor. */

import { axis, barChart } from "./charts.js";
import { html, pairs, setText } from "./elements.js";
import { bytes, shortDtype, whole } from "./format.js";
import { figure, fillName, Table } from "./table.js";

/** @import { Actions } from "./main.js" */
/** @import { Live, MemoryRow, MemoryUse } from "./schema.js" */

export class MemoryTab {
  #drawn = "";
  #most = 1;
  #overview = html("div", { class: "overview" });
  #footnote = html("p", { class: "footnote" });
  /** @type {Table<MemoryRow>} */
  #table;

  /** @param {Actions} actions */
  constructor(actions) {
    const size = (/** @type {MemoryRow} */ row) => row.bytes;
    this.#table = new Table(
      [
        { title: "Tensor", hint: "name", key: (row) => row.name, fill: (cell, row) => this.#name(cell, row) },
        figure("Size", "size", size, (row) => bytes(row.bytes)),
      ],
      null,
      (row) => actions.show(row.nodes.slice(0, 1)),
    );
    this.element = html("div", { id: "memory" }, this.#overview, this.#table.element, this.#footnote);
  }

  /** @param {Live | null} live @param {(row: MemoryRow) => boolean} isLit */
  show(live, isLit) {
    const memory = live?.memory;
    const key = JSON.stringify([memory?.totals, memory?.alive]);
    if (key !== this.#drawn) this.#overview.replaceChildren(...(memory ? overview(memory) : []));
    this.#drawn = key;
    this.#most = Math.max(1, ...(memory?.rows ?? []).map((row) => row.bytes));
    this.#table.show(memory?.rows ?? [], isLit);
    const more = memory?.omitted ? `and ${whole(memory.omitted)} more` : "";
    setText(this.#footnote, memory ? more : "Memory is planned when the function runs.");
  }

  /** @param {HTMLTableCellElement} cell @param {MemoryRow} row */
  #name(cell, { name, shape, dtype, role, bytes, at_peak }) {
    const note = `${shape} ${shortDtype(dtype)} · ${role}${at_peak ? " · alive at the peak" : ""}`;
    fillName(cell, name, note, bytes / this.#most);
  }
}

/** @param {MemoryUse} memory */
function overview({ totals, peak, peak_kernel, alive }) {
  return [
    html("h3", {}, "Intermediate tensors alive"),
    barChart(alive, "Bytes alive over a call"),
    axis("first kernel", "last kernel"),
    pairs([
      ["peak", peak ? `${bytes(peak)}, at ${peak_kernel}` : bytes(0)],
      ...totals.map(([name, size]) => /** @type {[string, string]} */ ([name, bytes(size)])),
    ]),
  ];
}
