/** A laid-out pane as SVG. The measures are those that `layout/sizes.py` left room for. */

import { svg } from "./elements.js";
import { shortDtype } from "./format.js";

/** @import { Box, Edge, Frame, Layout, Pane, Rect, Route, Row } from "./schema.js" */

const HEADER = 24;
const ROW = 15;
const PADDING = 9;
const TIME_WIDTH = 50;
const TOGGLE_WIDTH = 14;
const RADIUS = 5;
const BADGE_LETTER = 5.3;
const FAULTS = ["not finite", "conflict", "no gradient", "missing plugin"];

/** @param {Pane} pane @param {Layout} layout */
export function drawPane(pane, { rects, routes }) {
  return [
    ...pane.frames.map((frame) => drawFrame(frame, rects[frame.id])),
    ...pane.edges.filter((edge) => edge.id in routes).map((edge) => drawEdge(edge, routes[edge.id])),
    ...pane.frames.map((frame) => drawFrameTitle(frame, rects[frame.id])),
    ...pane.boxes.map((box) => drawBox(box, rects[box.id])),
  ];
}

/** @param {Frame} frame @param {Rect} rect */
function drawFrame(frame, rect) {
  return svg("rect", { class: "frame", "data-id": frame.id, ...rect, rx: 9 });
}

/** @param {Frame} frame @param {Rect} rect */
function drawFrameTitle(frame, { x, y, width }) {
  return svg(
    "g",
    { class: "frame-title", transform: `translate(${x} ${y})`, ...toggleAttributes("close", frame) },
    svg("title", {}, frame.name),
    svg("rect", { width, height: HEADER - 4 }),
    svg("text", { class: "frame-time", "data-of": frame.id, x: width - PADDING, y: 15 }),
    svg("path", { class: "chevron", d: "M9 9.5l3.5 3.5 3.5-3.5" }),
    svg("text", { x: PADDING + TOGGLE_WIDTH - 2, y: 15 }, frame.title),
  );
}

/** @param {"open" | "close"} action @param {Box | Frame} group */
function toggleAttributes(action, { id, title }) {
  return { [`data-${action}`]: id, role: "button", tabindex: 0, "aria-label": `${action} ${title}` };
}

/** @param {Edge} edge @param {Route} route */
function drawEdge({ source, target, value, count }, { curve, tip, label }) {
  const [x, y] = curve[curve.length - 1];
  const [dx, dy] = [(tip[1] - y) * 0.45, (x - tip[0]) * 0.45];
  const element = svg(
    "g",
    { class: "edge", "data-source": source, "data-target": target },
    svg("path", { class: "line", d: `M${curve[0]}C${curve.slice(1).join(" ")}` }),
    svg("path", { class: "tip", d: `M${tip}L${x + dx},${y + dy} ${x - dx},${y - dy}z` }),
  );
  if (label) {
    const text = svg("text", { x: label[0] + 5, y: label[1] + 3.5 }, value.shape);
    if (!value.fixed) text.append(svg("tspan", { class: "last-shape", dx: 5, "data-value": value.id }));
    text.append(svg("tspan", { class: "dtype", dx: 4 }, shortDtype(value.dtype)));
    if (count > 1) text.append(svg("tspan", { dx: 5 }, `+${count - 1}`));
    element.append(text);
  }
  return element;
}

/** @param {Box} box @param {Rect} rect */
function drawBox(box, { x, y, width, height }) {
  const isGroup = box.role === "group";
  const isTimed = isGroup || box.role === "op";
  const rx = isTimed || box.rows.length ? RADIUS : HEADER / 2;
  const element = svg(
    "g",
    {
      class: `box ${box.role} ${isTimed ? box.family : box.role === "conflict" ? "" : "terminal"}`,
      "data-id": box.id,
      transform: `translate(${x} ${y})`,
      tabindex: 0,
    },
    svg("title", {}, box.name),
    ...(box.stacked ? [6, 3] : []).map((at) =>
      svg("rect", { class: "body", x: at, y: at, width, height, rx }),
    ),
    svg("rect", { class: "halo", x: -3, y: -3, width: width + 6, height: height + 6, rx: rx + 3 }),
    svg("rect", { class: "body", width, height, rx }),
    box.rows.length
      ? svg("path", { class: "head", d: roundedTop(width) })
      : svg("rect", { class: "head", width, height, rx }),
    svg(
      "text",
      { class: "title", x: isTimed ? PADDING + (isGroup ? TOGGLE_WIDTH - 2 : 0) : width / 2, y: 16 },
      box.title,
    ),
    ...box.rows.map((row, index) => drawRow(row, width, HEADER + 14 + index * ROW)),
  );
  if (isTimed) element.append(drawTime(width - TIME_WIDTH - 4));
  if (isGroup) {
    element.append(
      svg(
        "g",
        { class: "toggle", ...toggleAttributes("open", box) },
        svg("rect", { width: PADDING + TOGGLE_WIDTH - 3, height: HEADER, rx: RADIUS }),
        svg("path", { class: "chevron", d: "M9.5 8.5l3.5 3.5-3.5 3.5" }),
      ),
    );
  }
  drawBadge(element, box.badge, height);
  return element;
}

/** A pill on a box's lower left corner, which needs no room in the layout. It replaces the one that is there.
 * @param {SVGElement} box @param {string} text @param {number} height the box's
 */
export function drawBadge(box, text, height) {
  const old = box.querySelector(".badge");
  if ((old?.textContent ?? "") === text) return;
  old?.remove();
  if (!text) return;
  const wide = text.length * BADGE_LETTER + 12;
  box.append(
    svg(
      "g",
      {
        class: FAULTS.includes(text) ? "badge fault" : "badge",
        transform: `translate(-14 ${height - 4})`,
      },
      svg("rect", { width: wide, height: 14, rx: 7 }),
      svg("text", { x: wide / 2, y: 10.3 }, text),
    ),
  );
}

/** @param {number} width */
function roundedTop(width) {
  const arc = `a${RADIUS} ${RADIUS} 0 0 1 ${RADIUS}`;
  return `M0 ${HEADER}V${RADIUS}${arc} ${-RADIUS}H${width - RADIUS}${arc} ${RADIUS}V${HEADER}z`;
}

/** @param {Row} row @param {number} width @param {number} y */
function drawRow({ kind, label, detail }, width, y) {
  return svg(
    "g",
    { class: `row ${kind}` },
    svg("text", { class: "label", x: PADDING, y }, label),
    svg("text", { class: "detail", x: width - PADDING, y }, detail),
  );
}

/** @param {number} x */
function drawTime(x) {
  return svg(
    "g",
    { class: "time" },
    svg("rect", { x, y: 4, width: TIME_WIDTH, height: HEADER - 8, rx: 3 }),
    svg("text", { x: x + TIME_WIDTH / 2, y: 15.5 }),
  );
}
