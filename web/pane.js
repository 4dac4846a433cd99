/** One graph on the page: its drawing, camera, heat and highlights. */

import { Camera } from "./camera.js";
import { drawBadge, drawPane } from "./draw.js";
import { button, html, setAttribute, setText, svg } from "./elements.js";
import { counted, duration } from "./format.js";
import { heatLevel } from "./heat.js";
import { Minimap } from "./minimap.js";
import { saveState, state } from "./state.js";

/** @import { Actions } from "./main.js" */
/** @import { Layout, Live, Pane } from "./schema.js" */
/** @typedef {"selected" | "counterpart" | "saved" | "fused"} Mark */

export const ZOOM_STEP = 1.3;

export class PaneView {
  /** @type {Layout} */
  layout = { width: 0, height: 0, rects: {}, routes: {} };
  /** @type {Map<string, SVGElement>} */
  #boxes = new Map();
  /** @type {Map<string, Element>} */
  #miniatures = new Map();
  #picture = "";
  #scene = svg("g");
  #summary = html("span", { class: "summary" });

  /** @param {Pane} pane @param {Actions} actions */
  constructor(pane, actions) {
    this.pane = pane;
    const viewport = svg("svg", { role: "group", "aria-label": `${pane.title} graph` }, this.#scene);
    this.camera = new Camera(viewport, this.#scene, () => this.#moved());
    this.minimap = new Minimap(this.camera);
    const controls = html(
      "span",
      { class: "controls" },
      button("−", "Zoom out", () => this.camera.zoom(1 / ZOOM_STEP)),
      button("+", "Zoom in", () => this.camera.zoom(ZOOM_STEP)),
      button("Fit", "Fit the graph", () => this.camera.fit(this.layout)),
    );
    const header = html("header", {}, html("h2", {}, pane.title), this.#summary, controls);
    const attributes = { class: "pane", "data-pane": pane.id };
    this.element = html("section", attributes, header, viewport, this.minimap.element);

    viewport.addEventListener("click", (event) => act(event, actions));
    viewport.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || nearest(event, ".box")?.dataset.id === state.selected) return;
      event.stopPropagation();
      act(event, actions);
    });
    viewport.addEventListener("dblclick", (event) => {
      const group = nearest(event, ".box.group")?.dataset.id;
      if (group && !nearest(event, "[data-open]")) actions.open(group);
    });
  }

  /** @param {Pane} pane @param {Layout} layout @param {string | null} anchor a group that must not jump */
  draw(pane, layout, anchor) {
    const [before, after] = [this.layout, layout].map(({ rects }) => (anchor ? rects[anchor] : undefined));
    this.pane = pane;
    this.layout = layout;
    // Opening a group seldom changes the other panes' pictures, only what their boxes link to.
    const picture = JSON.stringify([layout, pane.frames, pane.boxes.map(({ title, rows }) => [title, rows])]);
    if (picture === this.#picture) return;
    this.#picture = picture;
    this.#scene.replaceChildren(...drawPane(pane, layout));
    this.#boxes = new Map(this.#all(".box").map((element) => [element.dataset.id ?? "", element]));
    this.minimap.draw(pane, layout);
    this.#miniatures = this.minimap.marks();
    this.#summarise(0);
    if (before && after) {
      const { scale } = this.camera;
      this.camera.pan((before.x - after.x) * scale, (before.y - after.y) * scale);
      this.camera.reveal(after, layout);
    }
    this.minimap.follow();
  }

  /** @param {number} scale */
  start(scale) {
    const kept = state.cameras[this.pane.id]?.map(Number);
    if (kept?.length === 3 && kept.every(Number.isFinite)) return this.camera.restore(kept);
    const [top] = this.pane.boxes.map(({ id }) => this.layout.rects[id]).sort((a, b) => a.y - b.y);
    this.camera.start(this.layout, scale, top ? top.x + top.width / 2 : 0);
  }

  /** @param {Live} live @param {number} most the time of the slowest box of all panes */
  showLive({ heat, badges }, most) {
    for (const { id, badge } of this.pane.boxes) {
      const [box, seconds] = [/** @type {SVGElement} */ (this.#boxes.get(id)), heat[id]];
      const text = box.querySelector(".time text");
      if (text) setText(text, seconds === undefined ? "" : seconds === null ? "fused" : duration(seconds));
      const level = typeof seconds === "number" ? heatLevel(seconds, most) : "";
      for (const element of [box, this.#miniatures.get(id) ?? box]) setAttribute(element, "data-heat", level);
      drawBadge(box, badges[id] ?? badge, this.layout.rects[id].height);
    }
    for (const text of this.#all(".frame-time")) {
      const seconds = heat[text.dataset.of ?? ""];
      setText(text, seconds ? duration(seconds) : "");
    }
    this.#summarise(heat[this.pane.id] ?? 0);
  }

  /** @param {Map<string, Mark>} marks */
  mark(marks) {
    for (const [id, element] of [...this.#boxes, ...this.#miniatures]) {
      setAttribute(element, "data-mark", marks.get(id) ?? "");
    }
    for (const edge of this.#all(".edge")) {
      const ends = [edge.dataset.source, edge.dataset.target];
      edge.classList.toggle(
        "lit",
        ends.some((id) => marks.get(id ?? "") === "selected"),
      );
    }
  }

  /** Brings the first of `ids` that this pane has into view.
   * @param {string[]} ids
   */
  reveal(ids) {
    const id = ids.find((id) => this.#boxes.has(id));
    if (id && !this.element.hidden) this.camera.reveal(this.layout.rects[id], this.layout);
  }

  /** @param {number} seconds */
  #summarise(seconds) {
    const size = counted(this.pane.ops, state.plan === null ? "op" : "kernel");
    setText(this.#summary, seconds ? `${size} · ${duration(seconds)}` : size);
  }

  #moved() {
    this.minimap.follow();
    const { x, y, scale, placed } = this.camera;
    if (!placed) return;
    state.cameras[this.pane.id] = [x.toFixed(0), y.toFixed(0), scale.toFixed(3)];
    saveState();
  }

  /** @param {string} selector */
  #all(selector) {
    return /** @type {SVGElement[]} */ ([...this.#scene.querySelectorAll(selector)]);
  }
}

/** @param {Event} event @param {Actions} actions */
function act(event, actions) {
  const { open, close, id } = nearest(event, "[data-open], [data-close], .box")?.dataset ?? {};
  if (open) actions.open(open);
  else if (close) actions.close(close);
  else actions.select(id ?? null);
}

/** @param {Event} event @param {string} selector @returns {SVGElement | null} */
function nearest(event, selector) {
  return /** @type {Element} */ (event.target).closest(selector);
}
