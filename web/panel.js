/** The panel that describes the selected box. `main.js` keeps its times, shapes and sizes live. */

import { showCode } from "./code.js";
import { button, fill, html, pairs, section } from "./elements.js";
import { shortDtype, whole } from "./format.js";
import { source } from "./source.js";
import { state } from "./state.js";
import { drawStatistics } from "./values.js";

/** @import { Actions } from "./main.js" */
/** @import { Box, Details, Excerpt, KernelSummary, Problem, Statistics, Step, Value } from "./schema.js" */

/**
 * @param {number} functionId @param {Box} box @param {Details} details @param {Problem | null} problem
 * @param {Box[]} boxes @param {Actions} actions
 */
export function drawPanel(functionId, box, details, problem, boxes, actions) {
  const { name, facts, attributes, inputs, outputs, gradient, kernels } = details;
  /** @param {string[]} ids @param {string} mark */
  const links = (ids, mark) =>
    boxes
      .filter(({ id }) => ids.includes(id))
      .map(({ id, title }) =>
        styled(
          button(title, `Select ${title}`, () => actions.select(id)),
          "link",
          mark,
        ),
      );
  /** @param {Step} step */
  const line = ({ text, node }) =>
    styled(
      button(text, text, () => actions.show([node])),
      "formula",
    );
  /** @param {Value} value */
  const valueOn = (value) => valueLine(functionId, value);
  const excerpt = problem ? null : details.source;
  return [
    html(
      "header",
      {},
      html("h2", {}, name),
      button("×", "Close the panel", () => actions.select(null)),
    ),
    html("nav", {}, ...controls(box, details, actions)),
    ...(problem ? describeProblem(problem) : []),
    pairs([...facts, ...attributes, ["time", html("span", { "data-time": box.id })]]),
    ...(excerpt ? drawExcerpt(excerpt) : []),
    ...section("Gradient", gradient.map(line)),
    ...section("Inputs", inputs.map(valueOn)),
    ...section("Outputs", outputs.map(valueOn)),
    ...section(
      "Runs in",
      kernels.map((kernel) => kernelLine(functionId, kernel)),
    ),
    ...section("Counterparts", links(box.counterparts, "counterpart")),
    ...section("Reads without an edge", links(box.saved, "saved")),
  ];
}

/** @param {Box} box @param {Details} details @param {Actions} actions */
function controls(box, { twin }, actions) {
  const other = state.plan === null ? "As run" : "As written";
  const around = button("Neighbourhood", "Show only what is near", () => actions.around(box.id));
  return [
    ...(box.role === "group" ? [button("Open", "Open this group", () => actions.open(box.id))] : []),
    styled(around, "needs-server"),
    ...(twin === null
      ? []
      : [button(other, `Show this ${other.toLowerCase()}`, () => actions.switchStage())]),
  ].map((control) => styled(control, "outlined"));
}

/** @param {HTMLElement} element @param {string[]} classes */
function styled(element, ...classes) {
  element.classList.add(...classes);
  return element;
}

/** @param {Problem} problem */
function describeProblem({ message, call, source, inputs, result }) {
  /** @param {Statistics} value */
  const described = (value) => [
    html("div", { class: "value" }, value.name, html("span", { class: "type" }, value.shape)),
    drawStatistics(value),
  ];
  const when = call === null ? "" : `In call ${whole(call)}, `;
  return [
    html("p", { class: "problem" }, when + message),
    ...(source ? drawExcerpt(source) : []),
    ...section("What went in", inputs.flatMap(described)),
    ...section("What came out", result ? described(result) : []),
    html("h3", {}, "The node"),
  ];
}

/** @param {Excerpt} excerpt @returns {HTMLElement[]} */
function drawExcerpt({ place, line, lines, inner }, title = "Source") {
  const rows = lines.map(([number, text]) =>
    html("div", { class: number === line ? "current" : "" }, html("span", {}, String(number)), text),
  );
  const heading = html("h3", {}, title, html("span", { class: "place" }, place));
  const text = rows.length ? [html("pre", { class: "excerpt" }, ...rows)] : [];
  return [heading, ...text, ...(inner ? drawExcerpt(inner, "In the library") : [])];
}

/** Unfolding it computes the value, each time anew.
 * @param {number} functionId @param {Value} value
 */
function valueLine(functionId, { id, name, shape, dtype, fixed }) {
  const type = html(
    "span",
    { class: "type" },
    html("span", {}, shape),
    fixed ? "" : html("span", { class: "last-shape", "data-value": id }),
    html("span", { title: dtype }, shortDtype(dtype)),
    html("span", { "data-bytes": id }),
  );
  const content = [html("span", { class: "name" }, name), type];
  if (source.offline) return html("div", { class: "value" }, ...content);
  const body = html("div");
  const element = html(
    "details",
    {},
    html("summary", { class: "value", title: "Show its value" }, ...content),
    body,
  );
  element.addEventListener("toggle", () => {
    if (!element.open) return;
    fill(body, source.values(functionId, id, state.plan), (found) => [drawStatistics(found)], "Computing…");
  });
  return element;
}

/** @param {number} functionId @param {KernelSummary} kernel */
function kernelLine(functionId, kernel) {
  const code = button("Code", "Show the generated code", () => showCode(functionId, kernel));
  const type = html("span", { class: "type" }, kernel.device, styled(code, "outlined", "needs-server"));
  return html("div", { class: "value kernel" }, html("span", { class: "name" }, kernel.label), type);
}
