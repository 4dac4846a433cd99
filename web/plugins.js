/** The page of installed plugins and their ops. */

import { fill, html } from "./elements.js";
import { counted } from "./format.js";
import { source } from "./source.js";

/** @import { OpSummary, Plugin } from "./schema.js" */

/** @param {HTMLElement} sheet */
export function showPlugins(sheet) {
  const filter = html("input", { type: "search", placeholder: "Filter ops", "aria-label": "Filter ops" });
  const body = html("div");
  const narrow = () => {
    for (const row of body.querySelectorAll("tr")) {
      row.hidden = !`${row.dataset.name} ${row.textContent}`
        .toLowerCase()
        .includes(filter.value.toLowerCase());
    }
  };
  filter.addEventListener("input", narrow);
  sheet.replaceChildren(html("header", {}, html("h1", {}, "Plugins"), filter), body);
  fill(body, source.plugins(), (plugins) => plugins.map(drawPlugin)).then(narrow);
}

/** @param {Plugin} plugin */
function drawPlugin({ name, distribution, error, ops }) {
  const summary = `${distribution} · ${error ? "broken" : counted(ops.length, "op")}`;
  /** @param {OpSummary} op */
  const row = (op) =>
    html(
      "tr",
      { "data-name": `${name}.${op.name}` },
      html("td", {}, html("b", {}, op.name), html("span", { class: "scope" }, op.signature)),
      html("td", {}, `${op.kind}, v${op.version}`),
      html("td", {}, op.summary),
    );
  return html(
    "section",
    {},
    html("h2", {}, `ow.${name}`, html("span", { class: "summary" }, summary)),
    error ? html("p", { class: "error" }, error) : html("table", { class: "ops" }, ...ops.map(row)),
  );
}
