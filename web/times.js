/** The table of times: by kernel, or by forward op or scope with their gradients. */

import { button, html, setAttribute, setText } from "./elements.js";
import { compact, duration, gigaflops, percent, whole } from "./format.js";
import { heatLevel } from "./heat.js";
import { state } from "./state.js";
import { figure, fillName, Table } from "./table.js";

/** @import { Actions } from "./main.js" */
/** @import { Live, TimeRow } from "./schema.js" */

export class TimesTab {
  #total = 0;
  #most = 0;
  #summary = html("span", { class: "summary" });
  #footnote = html("p", { class: "footnote" });
  #profile;
  /** @type {Table<TimeRow>} */
  #table;

  /** @param {Actions} actions */
  constructor(actions) {
    this.#table = new Table(
      [
        { title: "Name", hint: "name", key: (row) => row.label, fill: (cell, row) => this.#name(cell, row) },
        figure("Median", "median time", median, (row) => duration(row.seconds)),
        figure("p95", "95th percentile", p95, (row) => duration(row.p95)),
        figure("Count", "runs of its kernels", count, (row) => compact(row.count)),
        figure("GFLOP/s", "rate of arithmetic", rate, (row) => gigaflops(row.flops, row.seconds)),
      ],
      1,
      (row) => actions.show(row.nodes.slice(0, 1)),
    );
    this.#profile = button("Profile ops", "Time each op on its own", () => actions.profile(!state.profiled));
    this.#profile.classList.add("needs-server", "outlined");
    const header = html("header", {}, this.#summary, this.#profile);
    this.element = html("div", { id: "times" }, header, this.#table.element, this.#footnote);
  }

  /** @param {Live | null} live @param {(row: TimeRow) => boolean} isLit */
  show(live, isLit) {
    const { rows, omitted, seconds } = live?.times ?? { rows: [], omitted: 0, seconds: 0 };
    [this.#total, this.#most] = [seconds, rows[0]?.seconds ?? 0];
    this.#table.show(rows, isLit);
    const where = state.profiled ? "with no op fused, measured once" : "in kernels";
    setText(this.#summary, rows.length ? `${duration(seconds)} ${where}` : "");
    setAttribute(this.#profile, "aria-pressed", state.profiled);
    this.#profile.hidden = !rows.length;
    const more = omitted ? `and ${whole(omitted)} faster ones` : "";
    setText(this.#footnote, live?.calls ? more : "Times appear when the function runs.");
  }

  /** @param {HTMLTableCellElement} cell @param {TimeRow} row */
  #name(cell, { label, place, seconds, backward }) {
    const charged = state.table !== "kernels" && backward ? `∇ ${duration(backward)}` : "";
    const note = [percent(this.#total ? seconds / this.#total : 0), charged, place]
      .filter(Boolean)
      .join(" · ");
    const bar = fillName(cell, label, note, this.#most ? seconds / this.#most : 0);
    setAttribute(bar, "data-heat", heatLevel(seconds, this.#most));
  }
}

const median = (/** @type {TimeRow} */ row) => row.seconds;
const p95 = (/** @type {TimeRow} */ row) => row.p95;
const count = (/** @type {TimeRow} */ row) => row.count;
const rate = (/** @type {TimeRow} */ row) => (row.seconds ? row.flops / row.seconds : 0);
