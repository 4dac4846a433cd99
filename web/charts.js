/** Small charts that stretch to their place. Their labels are HTML beside them. */

import { html, svg } from "./elements.js";

/** @import { Points } from "./schema.js" */

const SIDE = 100;

/** @param {string} kind @param {string} label @param {SVGElement[]} content */
function chart(kind, label, content) {
  const attributes = { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", role: "img" };
  return svg("svg", { class: `chart ${kind}`, "aria-label": label, ...attributes }, ...content);
}

/** On a log scale if it is positive and spans two decades. A value that is not finite is a red tick.
 * @param {Points} points @param {string} label
 */
export function lineChart(points, label) {
  const values = points.flatMap(([, value]) => value ?? []);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const isLog = low > 0 && high > 100 * low;
  const scaled = isLog ? Math.log : (/** @type {number} */ value) => value;
  const [first, last] = [points[0]?.[0] ?? 0, points.at(-1)?.[0] ?? 0];
  let [line, ticks, pen] = ["", "", "M"];
  for (const [call, value] of points) {
    const x = (last > first ? (SIDE * (call - first)) / (last - first) : SIDE).toFixed(1);
    if (value === null) ticks += `M${x} 0V${SIDE}`;
    else {
      const share = high > low ? (scaled(value) - scaled(low)) / (scaled(high) - scaled(low)) : 0.5;
      line += `${pen}${x} ${(SIDE * (1 - share)).toFixed(1)}h0`;
    }
    pen = value === null ? "M" : "L";
  }
  const paths = [svg("path", { class: "ticks", d: ticks }), svg("path", { class: "line", d: line })];
  return { element: chart("curve", label, paths), low, high, isLog };
}

/** @param {number[]} heights @param {string} label */
export function barChart(heights, label) {
  const [most, width] = [Math.max(1, ...heights), SIDE / heights.length];
  const bars = heights.map((height, index) => {
    const tall = height ? Math.max((SIDE * height) / most, 2) : 0;
    return `M${index * width} ${SIDE}v${-tall}h${width * (heights.length > 60 ? 1 : 0.88)}v${tall}z`;
  });
  return chart("bars", label, [svg("path", { d: bars.join("") })]);
}

/** @param {string[]} labels spread along a chart's foot */
export function axis(...labels) {
  return html("div", { class: "axis" }, ...labels.map((label) => html("span", {}, label)));
}
