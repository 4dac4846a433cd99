/** One graph on the page: its drawing, camera, heat and highlights. */

import { Camera } from "./camera.js";
import { drawPane } from "./draw.js";
import { button, html, setText, svg } from "./elements.js";
import { counted, duration } from "./format.js";
import { heatLevel, totalSeconds } from "./heat.js";

/** @import { Layout, Live, Pane } from "./schema.js" */
/** @typedef {{select(id: string | null): void, open(id: string): void, close(id: string): void}} Actions */
/** @typedef {"selected" | "counterpart" | "saved" | "fused"} Mark */

const ZOOM_STEP = 1.3;

export class PaneView {
  /** @type {Layout} */
  layout = { width: 0, height: 0, rects: {}, routes: {} };
  /** @type {Map<string, SVGElement>} */
  #boxes = new Map();
  #scene = svg("g");
  #summary = html("span", { class: "summary" });

  /** @param {Pane} pane @param {Actions} actions */
  constructor(pane, actions) {
    this.pane = pane;
    const viewport = svg("svg", { role: "group", "aria-label": `${pane.title} graph` }, this.#scene);
    this.camera = new Camera(viewport, this.#scene);
    const controls = html(
      "span",
      { class: "controls" },
      button("−", "Zoom out", () => this.camera.zoom(1 / ZOOM_STEP)),
      button("+", "Zoom in", () => this.camera.zoom(ZOOM_STEP)),
      button("Fit", "Fit the graph", () => this.camera.fit(this.layout)),
    );
    const header = html("header", {}, html("h2", {}, pane.title), this.#summary, controls);
    this.element = html("section", { class: "pane", "data-pane": pane.id }, header, viewport);

    viewport.addEventListener("click", (event) => act(event, actions));
    viewport.addEventListener("keydown", (event) => event.key === "Enter" && act(event, actions));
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
    this.#scene.replaceChildren(...drawPane(pane, layout));
    this.#boxes = new Map(this.#all(".box").map((element) => [element.dataset.id ?? "", element]));
    setText(this.#summary, counted(pane.ops, "op"));
    if (before && after) {
      const { scale } = this.camera;
      this.camera.pan((before.x - after.x) * scale, (before.y - after.y) * scale);
    }
  }

  /** @param {number} scale */
  start(scale) {
    const [top] = this.pane.boxes.map(({ id }) => this.layout.rects[id]).sort((a, b) => a.y - b.y);
    this.camera.start(this.layout, scale, top ? top.x + top.width / 2 : 0);
  }

  /** @param {Live} live @param {Map<string, number | null>} times @param {number} most */
  showLive(live, times, most) {
    for (const [id, box] of this.#boxes) {
      const text = box.querySelector(".time text");
      if (!text) continue;
      const seconds = times.get(id);
      setText(text, seconds === undefined ? "" : seconds === null ? "fused" : duration(seconds));
      box.dataset.heat = typeof seconds === "number" ? String(heatLevel(seconds, most)) : "";
    }
    const seconds = totalSeconds(live.kernels.filter((kernel) => kernel.pane === this.pane.id));
    setText(this.#summary, counted(this.pane.ops, "op") + (seconds ? ` · ${duration(seconds)}` : ""));
  }

  /** @param {Map<string, Mark>} marks */
  mark(marks) {
    for (const [id, box] of this.#boxes) box.dataset.mark = marks.get(id) ?? "";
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
    if (id && !this.element.hidden) this.camera.reveal(this.layout.rects[id]);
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
