/** A sortable table whose rows are rewritten in place, so that a click or the focus survives an update. */

import { button, html, setAttribute, setText } from "./elements.js";

/**
 * @template Row
 * @typedef {{title: string, hint: string, key(row: Row): number | string,
 *   fill(cell: HTMLTableCellElement, row: Row): void}} Column
 */

/** @template {{nodes: number[]}} Row */
export class Table {
  /** @type {Row[]} */
  #rows = [];
  /** @type {Row[]} */
  #shown = [];
  /** @type {(row: Row) => boolean} */
  #isLit = () => false;
  #body = html("tbody");
  #head = html("tr");
  #descending = true;
  #sortedBy;
  element = html("table", {}, html("thead", {}, this.#head), this.#body);

  /** @param {Column<Row>[]} columns @param {number | null} sortedBy @param {(row: Row) => void} onPick */
  constructor(columns, sortedBy, onPick) {
    this.columns = columns;
    this.#sortedBy = sortedBy;
    columns.forEach(({ title, hint }, index) => {
      const sort = button(title, `Sort by ${hint}`, () => {
        this.#descending = index === this.#sortedBy ? !this.#descending : index > 0;
        this.#sortedBy = index;
        this.show(this.#rows, this.#isLit);
      });
      this.#head.append(html("th", { scope: "col" }, sort));
    });
    /** @param {Event} event */
    const pick = (event) => {
      event.stopPropagation();
      const row = /** @type {Element} */ (event.target).closest("tr");
      if (row) onPick(this.#shown[row.sectionRowIndex]);
    };
    this.#body.addEventListener("click", pick);
    this.#body.addEventListener("keydown", (event) => event.key === "Enter" && pick(event));
  }

  /** @param {Row[]} rows @param {(row: Row) => boolean} isLit */
  show(rows, isLit) {
    [this.#rows, this.#isLit, this.#shown] = [rows, isLit, this.#sorted(rows)];
    this.element.hidden = !rows.length;
    const order = this.#descending ? "descending" : "ascending";
    for (const cell of this.#head.cells) {
      setAttribute(cell, "aria-sort", cell.cellIndex === this.#sortedBy ? order : "none");
    }
    const lines = this.#body.rows;
    while (lines.length > rows.length) this.#body.deleteRow(-1);
    while (lines.length < rows.length) {
      this.#body.append(html("tr", { tabindex: 0 }, ...this.columns.map(() => html("td"))));
    }
    this.#shown.forEach((row, index) => {
      for (const cell of lines[index].cells) this.columns[cell.cellIndex].fill(cell, row);
      lines[index].classList.toggle("lit", isLit(row));
    });
  }

  /** @param {Row[]} rows */
  #sorted(rows) {
    if (this.#sortedBy === null) return rows;
    const [{ key }, sign] = [this.columns[this.#sortedBy], this.#descending ? -1 : 1];
    return rows.toSorted((a, b) => sign * (key(a) > key(b) ? 1 : key(a) < key(b) ? -1 : 0));
  }
}

/**
 * @template Row
 * @param {string} title @param {string} hint @param {(row: Row) => number} key
 * @param {(row: Row) => string} text
 * @returns {Column<Row>}
 */
export function figure(title, hint, key, text) {
  return { title, hint, key, fill: (cell, row) => setText(cell, text(row)) };
}

/** A name over a line of small print, and maybe a bar. Gives the bar.
 * @param {HTMLTableCellElement} cell @param {string} label @param {string} note @param {number} [share]
 */
export function fillName(cell, label, note, share) {
  if (!cell.firstChild) cell.append(...["label", "scope", "bar"].map((name) => html("div", { class: name })));
  const [first, second, bar] = /** @type {HTMLElement[]} */ ([...cell.children]);
  setText(first, label);
  setText(second, note);
  setAttribute(cell, "title", `${label}\n${note}`);
  bar.hidden = share === undefined;
  bar.style.width = `${Math.round(100 * (share ?? 0))}%`;
  return bar;
}
