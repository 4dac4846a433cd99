/** The page that compares two functions. */

import { functionOptions } from "./bar.js";
import { button, fill, html } from "./elements.js";
import { bytes, duration, whole } from "./format.js";
import { source } from "./source.js";
import { saveState, state } from "./state.js";

/** @import { Actions } from "./main.js" */
/** @import { Comparison, FunctionSummary, Pairing, Side, Totals } from "./schema.js" */

/** @type {[string, Exclude<keyof Totals, "name">, (value: number) => string][]} */
const TOTALS = [
  ["ops", "ops", whole],
  ["kernels", "kernels", whole],
  ["parameters", "parameters", whole],
  ["step", "step_seconds", duration],
  ["compile", "compile_seconds", duration],
  ["arena", "arena_bytes", bytes],
];

/** @param {HTMLElement} sheet @param {FunctionSummary[]} functions @param {number} first @param {Actions} actions */
export function showComparison(sheet, functions, first, actions) {
  const others = functions.filter(({ id }) => id !== first);
  const second = (others.find(({ id }) => id === state.against) ?? others[0])?.id;
  if (second === undefined) {
    return sheet.replaceChildren(html("p", { class: "footnote" }, "A comparison needs a second function."));
  }
  const picker = html("select", { "aria-label": "Compare with" }, ...functionOptions(others));
  picker.value = String(second);
  const again = () => {
    state.against = Number(picker.value);
    saveState();
    showComparison(sheet, functions, first, actions);
  };
  picker.addEventListener("change", again);
  const [title, body] = [html("h1", {}, functions.find(({ id }) => id === first)?.name ?? ""), html("div")];
  const refresh = button("Refresh", "Read the times again", again);
  refresh.className = "outlined needs-server";
  sheet.replaceChildren(html("header", {}, title, "against", picker, refresh), body);
  fill(body, source.compare(first, second), (found) => [
    totals(found),
    ...ops(found, [first, second], actions),
  ]);
}

/** @param {string[]} titles */
function head(...titles) {
  return html("thead", {}, html("tr", {}, ...titles.map((title) => html("th", {}, title))));
}

/** @param {number | null | undefined} a @param {number | null | undefined} b */
function ratio(a, b) {
  return html("td", {}, a && b ? `${Number((b / a).toPrecision(3))}×` : "");
}

/** @param {Comparison} comparison */
function totals({ first, second }) {
  const rows = TOTALS.map(([name, key, format]) => {
    const cells = [first, second].map((side) => html("td", {}, side[key] ? format(side[key]) : "–"));
    return html("tr", {}, html("td", {}, name), ...cells, ratio(first[key], second[key]));
  });
  return html(
    "table",
    { class: "totals" },
    head("", first.name, second.name, "Ratio"),
    html("tbody", {}, ...rows),
  );
}

/** @param {Comparison} comparison @param {number[]} ids @param {Actions} actions */
function ops({ first, second, counts, rows, omitted }, ids, actions) {
  /** @param {Side | null} side @param {number} index */
  const cells = (side, index) => {
    if (!side) return [html("td"), html("td")];
    const name = button(side.name, `Show ${side.name}`, () => actions.choose(ids[index], [side.node]));
    const time = html("td", {}, side.seconds ? duration(side.seconds) : "");
    return [html("td", {}, name, html("div", { class: "scope" }, side.type)), time];
  };
  /** @param {Pairing} row */
  const line = ({ pane, status, first, second }) => {
    const kind = html("td", {}, status, html("div", { class: "scope" }, pane));
    const sides = [first, second].flatMap(cells);
    return html("tr", { class: status }, kind, ...sides, ratio(first?.seconds, second?.seconds));
  };
  const tally = ["same", "changed", "removed", "added"].map((name) => `${whole(counts[name] ?? 0)} ${name}`);
  const titles = head("", first.name, "Time", second.name, "Time", "Ratio");
  return [
    html("h2", {}, "Nodes", html("span", { class: "summary" }, tally.join(" · "))),
    html("table", { class: "pairings" }, titles, html("tbody", {}, ...rows.map(line))),
    html("p", { class: "footnote" }, omitted ? `and ${whole(omitted)} more; differences are kept first` : ""),
  ];
}
