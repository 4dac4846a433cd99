/** The search box. It finds nodes that are folded away too. */

import { byId, html } from "./elements.js";

/** @import { Match } from "./schema.js" */

const TYPING_PAUSE = 120;

/** @param {(text: string) => Promise<Match[]>} find @param {(node: number) => void} onPick */
export function startSearch(find, onPick) {
  const [input, list] = [/** @type {HTMLInputElement} */ (byId("search")), byId("matches")];
  /** @type {Match[]} */
  let matches = [];
  let [current, timer, searched] = [0, 0, ""];

  async function search() {
    const text = input.value;
    const found = text.trim() ? await find(text).catch(() => []) : [];
    if (text !== input.value) return;
    [matches, current, searched] = [found, 0, text];
    list.replaceChildren(...(found.length ? found.map(option) : [html("div", {}, "No node matches.")]));
    list.hidden = !text.trim() || document.activeElement !== input;
    highlight();
  }

  /** @param {Match} match */
  function option({ node, name, detail }) {
    const item = html(
      "div",
      { role: "option" },
      html("div", {}, name),
      html("div", { class: "summary" }, detail),
    );
    item.addEventListener("pointerdown", () => pick(node)); // a click would come after the blur
    return item;
  }

  function highlight() {
    [...list.children].forEach((item, index) => {
      item.ariaSelected = String(index === current && matches.length > 0);
    });
    list.children[current]?.scrollIntoView({ block: "nearest" });
  }

  /** @param {number} node */
  function pick(node) {
    input.blur();
    onPick(node);
  }

  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(search, TYPING_PAUSE);
  });
  input.addEventListener("focus", () => {
    input.select();
    search();
  });
  input.addEventListener("blur", () => {
    list.hidden = true;
  });
  input.addEventListener("keydown", async (event) => {
    if (event.key === "Escape") input.blur();
    if (event.key === "Enter" && searched !== input.value) await search();
    if (event.key === "Enter" && matches.length) pick(matches[current].node);
    if (!matches.length || (event.key !== "ArrowDown" && event.key !== "ArrowUp")) return;
    event.preventDefault();
    current = (current + (event.key === "ArrowDown" ? 1 : matches.length - 1)) % matches.length;
    highlight();
  });
}
