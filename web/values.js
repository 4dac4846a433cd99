/** A tensor's value: figures, a histogram, and a preview as a table or as images. */

import { axis, barChart } from "./charts.js";
import { button, html } from "./elements.js";
import { number, percent, whole } from "./format.js";

/** @import { Image, Statistics } from "./schema.js" */

const NOT_FINITE = 255;
const [RED, BLUE, ORANGE] = [
  [255, 0, 64],
  [31, 102, 214],
  [224, 110, 20],
];

/** @param {Statistics} value */
export function drawStatistics(value) {
  const { size, zeros, nans, infinities, low, high, histogram } = value;
  /** @type {[string, string, boolean?][]} */
  const figures = [
    ["min", number(low)],
    ["max", number(high)],
    ["mean", number(value.mean)],
    ["deviation", number(value.deviation)],
    ["elements", whole(size)],
    ["zeros", percent(size ? zeros / size : 0)],
    ["NaN", whole(nans), nans > 0],
    ["infinite", whole(infinities), infinities > 0],
  ];
  const grid = figures.map(([name, text, isBad]) =>
    html(
      "div",
      { "data-figure": name, class: isBad ? "error" : "" },
      html("span", {}, name),
      html("b", {}, text),
    ),
  );
  const spread = low === high ? [] : [barChart(histogram, "Histogram"), axis(number(low), number(high))];
  const summary = size === 1 ? [] : [html("div", { class: "figures" }, ...grid), ...spread];
  return html("div", { class: "statistics" }, ...summary, ...preview(value));
}

/** @param {Statistics} value */
function preview({ table, images, low, high, shape }) {
  const rows = table.map((row) => html("tr", {}, ...row.map((text) => html("td", {}, text))));
  const corner = html("table", { class: "corner" }, ...rows);
  if (!images.length) return [corner];
  const pictures = html(
    "div",
    { class: "images" },
    ...images.map((one) => drawImage(one, low ?? 0, high ?? 0)),
  );
  const parts = [corner, pictures];
  const controls = ["Table", "Image"].map((name, at) =>
    button(name, `As ${name.toLowerCase()}`, () => choose(at)),
  );
  /** @param {number} chosen */
  function choose(chosen) {
    parts.forEach((part, at) => {
      part.hidden = at !== chosen;
      controls[at].ariaPressed = String(at === chosen);
    });
  }
  choose(shape.split("×").length > 2 ? 1 : 0);
  return [html("nav", { class: "switch" }, ...controls), ...parts];
}

/** Grey or RGB across the range; with both signs, blue below zero and orange above.
 * @param {Image} image @param {number} low @param {number} high
 */
function drawImage({ width, height, channels, pixels }, low, high) {
  const [levels, data] = [atob(pixels), new ImageData(width, height)];
  for (let at = 0; at < width * height; at++) {
    const given = [0, 1, 2].map((channel) => levels.charCodeAt(at * channels + (channel % channels)));
    const signed = (low + (given[0] / (NOT_FINITE - 1)) * (high - low)) / Math.max(-low, high);
    const tinted = (signed < 0 ? BLUE : ORANGE).map((full) => 255 + (full - 255) * Math.abs(signed));
    const colour = given.includes(NOT_FINITE) ? RED : channels === 1 && low < 0 && high > 0 ? tinted : given;
    data.data.set([...colour, 255], 4 * at);
  }
  const canvas = html("canvas", { width, height });
  canvas.getContext("2d")?.putImageData(data, 0, 0);
  return canvas;
}
