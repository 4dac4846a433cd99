/** The panel that describes the selected box. */

import { button, html } from "./elements.js";

/** @import { Actions } from "./pane.js" */
/** @import { Box, Value } from "./schema.js" */

/**
 * @param {HTMLElement} panel @param {Box | undefined} box @param {Map<string, Box>} boxes
 * @param {Actions} actions
 */
export function showPanel(panel, box, boxes, actions) {
  panel.hidden = !box;
  if (!box) return panel.replaceChildren();
  const { name, facts, attributes, inputs, outputs } = box.details;
  /** @param {string[]} ids @param {string} mark */
  const links = (ids, mark) =>
    ids.map((id) => {
      const title = boxes.get(id)?.title ?? id;
      const link = button(title, `Select ${title}`, () => actions.select(id));
      link.classList.add("link", mark);
      return link;
    });
  panel.replaceChildren(
    html(
      "header",
      {},
      html("h2", {}, name),
      ...(box.role === "group" ? [button("Open", "Open this group", () => actions.open(box.id))] : []),
      button("×", "Close the panel", () => actions.select(null)),
    ),
    pairs(facts),
    ...section("Attributes", attributes.length ? [pairs(attributes)] : []),
    ...section("Inputs", inputs.map(valueLine)),
    ...section("Outputs", outputs.map(valueLine)),
    ...section("Counterparts", links(box.counterparts, "counterpart")),
    ...section("Reads without an edge", links(box.saved, "saved")),
  );
}

/** @param {string} title @param {HTMLElement[]} content */
function section(title, content) {
  return content.length ? [html("h3", {}, title), html("div", {}, ...content)] : [];
}

/** @param {[string, string][]} entries */
function pairs(entries) {
  return html("dl", {}, ...entries.flatMap(([key, text]) => [html("dt", {}, key), html("dd", {}, text)]));
}

/** @param {Value} value */
function valueLine({ id, name, shape, dtype, fixed }) {
  const last = fixed ? [] : [html("span", { class: "last-shape", "data-value": id })];
  const type = html("span", { class: "type" }, html("span", {}, shape), ...last, html("span", {}, dtype));
  return html("div", { class: "value" }, html("span", { class: "name" }, name), type);
}
