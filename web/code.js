/** A dialog with the code that was generated for a kernel. */

import { button, byId, fill, html } from "./elements.js";
import { source } from "./source.js";

/** @import { KernelSummary } from "./schema.js" */

/** @param {number} functionId @param {KernelSummary} kernel */
export function showCode(functionId, { plan, index, label }) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("code"));
  const body = html("div");
  const close = button("×", "Close the code", () => dialog.close());
  dialog.replaceChildren(html("header", {}, html("h2", {}, label), close), body);
  dialog.showModal();
  fill(body, source.code(functionId, plan, index), listings, "Compiling…");
}

/** @param {Record<string, string>} code by language */
function listings(code) {
  const [text, languages] = [html("pre"), Object.keys(code)];
  const tabs = languages.map((language) => button(language, language, () => choose(language)));
  /** @param {string} language */
  function choose(language) {
    text.textContent = code[language];
    for (const tab of tabs) tab.ariaPressed = String(tab.textContent === language);
  }
  choose(languages[0]);
  return [html("nav", { class: "tabs" }, ...tabs), text];
}
