/** A pane's whole drawing in miniature, shown while part of it is out of sight. */

import { html, svg } from "./elements.js";

/** @import { Camera } from "./camera.js" */
/** @import { Layout, Pane } from "./schema.js" */

const [WIDEST, TALLEST, NARROWEST] = [76, 150, 36];

export class Minimap {
  #marks = svg("g");
  #window = svg("rect", { class: "window" });
  #picture = svg("svg", { preserveAspectRatio: "none" }, this.#marks, this.#window);
  #size = { width: 1, height: 1 };
  element = html("div", { class: "minimap", hidden: "", title: "Click or drag to move" }, this.#picture);

  /** @param {Camera} camera */
  constructor(camera) {
    this.camera = camera;
    this.#picture.addEventListener("pointerdown", (event) => {
      this.#picture.setPointerCapture(event.pointerId);
      this.#point(event);
    });
    this.#picture.addEventListener("pointermove", (event) => event.buttons === 1 && this.#point(event));
  }

  /** @param {Pane} pane @param {Layout} layout */
  draw(pane, { width, height, rects }) {
    this.#size = { width, height };
    // A long, thin graph is stretched across, or it would be a line.
    const scale = Math.min(WIDEST / width, TALLEST / height);
    this.#picture.setAttribute("viewBox", `0 0 ${width} ${height}`);
    this.#picture.setAttribute("width", String(Math.max(width * scale, NARROWEST)));
    this.#picture.setAttribute("height", String(Math.max(height * scale, NARROWEST)));
    this.#marks.replaceChildren(...pane.boxes.map(({ id }) => svg("rect", { ...rects[id], "data-of": id })));
  }

  /** Each box's mark, by the box's id. */
  marks() {
    return new Map([...this.#marks.children].map((mark) => [mark.getAttribute("data-of") ?? "", mark]));
  }

  follow() {
    const seen = this.camera.seen();
    const slack = 12 / this.camera.scale;
    this.element.hidden =
      Math.max(seen.x, seen.y) <= slack &&
      seen.x + seen.width >= this.#size.width - slack &&
      seen.y + seen.height >= this.#size.height - slack;
    for (const [name, value] of Object.entries(seen)) this.#window.setAttribute(name, String(value));
  }

  /** @param {PointerEvent} event */
  #point({ clientX, clientY }) {
    const { left, top, width, height } = this.#picture.getBoundingClientRect();
    if (!width) return;
    const [x, y] = [(clientX - left) / width, (clientY - top) / height];
    this.camera.centre(x * this.#size.width, y * this.#size.height);
  }
}
