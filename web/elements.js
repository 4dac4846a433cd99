/** Builds elements. Strings become text nodes, so no name is ever parsed as markup. */

/** @typedef {Record<string, string | number>} Attributes */

/**
 * @template {Element} E
 * @param {E} element @param {Attributes} attributes @param {(Node | string)[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {(Node | string)[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {(Node | string)[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} label @param {string} title @param {() => void} action */
export function button(label, title, action) {
  const element = html("button", { type: "button", title, "aria-label": title }, label);
  element.addEventListener("click", action);
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** Leaves equal text alone, which spares a repaint and the reader's selection.
 * @param {Element} element @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Likewise for an attribute.
 * @param {Element} element @param {string} name @param {string | number | boolean} value
 */
export function setAttribute(element, name, value) {
  if (element.getAttribute(name) !== String(value)) element.setAttribute(name, String(value));
}

/** @param {[string, string | Node][]} entries */
export function pairs(entries) {
  return html("dl", {}, ...entries.flatMap(([key, text]) => [html("dt", {}, key), html("dd", {}, text)]));
}

/** Nothing if there is no content.
 * @param {string} title @param {Element[]} content
 */
export function section(title, content) {
  return content.length ? [html("h3", {}, title), html("div", {}, ...content)] : [];
}

/** Fills `element` with what `draw` makes of an answer, or with the reason that there is none.
 * @template Answer
 * @param {Element} element @param {Promise<Answer>} answer @param {(answer: Answer) => (Node | string)[]} draw
 */
export async function fill(element, answer, draw, waiting = "Loading…") {
  const placeholder = html("p", { class: "footnote" }, waiting);
  element.replaceChildren(placeholder);
  const content = await answer.then(draw, (error) => [html("p", { class: "error" }, error.message)]);
  if (placeholder.parentNode === element) element.replaceChildren(...content);
}
