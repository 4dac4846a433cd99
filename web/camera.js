/** Pan and zoom, by drag, wheel and pinch. */

/** @import { Rect } from "./schema.js" */

const MARGIN = 20;
const DRAG_THRESHOLD = 4;
const [MIN_SCALE, MAX_SCALE, MAX_FITTED_SCALE] = [0.03, 4, 1.15];
const READABLE_SCALE = 0.75;
/** @type {[number, number]} */
const SCROLLING_SCALES = [0.65, 0.9];

export class Camera {
  x = 0;
  y = 0;
  scale = 1;
  /** Whether the reader has placed it, after which it stays put when the pane is resized. */
  placed = false;

  /** @param {SVGSVGElement} viewport @param {SVGGElement} scene */
  constructor(viewport, scene) {
    this.viewport = viewport;
    this.scene = scene;
    viewport.addEventListener("pointerdown", (event) => this.#drag(event));
    viewport.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  /** The largest scale at which all of a drawing shows.
   * @param {{width: number, height: number}} size
   */
  scaleToFit({ width, height }) {
    const { clientWidth, clientHeight } = this.viewport;
    const scale = Math.min((clientWidth - 2 * MARGIN) / width, (clientHeight - 2 * MARGIN) / height);
    return Math.max(Math.min(scale, MAX_FITTED_SCALE), MIN_SCALE);
  }

  /** @param {{width: number, height: number}} size */
  fit(size) {
    const scale = this.scaleToFit(size);
    const { clientWidth, clientHeight } = this.viewport;
    this.#move((clientWidth - size.width * scale) / 2, (clientHeight - size.height * scale) / 2, scale);
    this.placed = true;
  }

  /** The first look: all of a drawing if it stays readable, and else its top, around `focusX`.
   * @param {{width: number, height: number}} size @param {number} wantedScale @param {number} focusX
   */
  start({ width, height }, wantedScale, focusX) {
    const across = clamp(this.scaleToFit({ width, height: 1 }), ...SCROLLING_SCALES);
    const scale = wantedScale < READABLE_SCALE ? across : wantedScale;
    const spare = this.viewport.clientWidth - width * scale;
    const focused = clamp(this.viewport.clientWidth / 2 - focusX * scale, spare - MARGIN, MARGIN);
    const y = Math.max((this.viewport.clientHeight - height * scale) / 2, MARGIN);
    this.#move(spare >= 0 ? spare / 2 : focused, y, scale);
  }

  /** @param {number} factor @param {number} x @param {number} y the point of the viewport that stays */
  zoom(factor, x = this.viewport.clientWidth / 2, y = this.viewport.clientHeight / 2) {
    const ratio = clamp(this.scale * factor, MIN_SCALE, MAX_SCALE) / this.scale;
    this.#move(x - (x - this.x) * ratio, y - (y - this.y) * ratio, this.scale * ratio);
    this.placed = true;
  }

  /** @param {number} dx @param {number} dy in pixels of the viewport */
  pan(dx, dy) {
    this.#move(this.x + dx, this.y + dy, this.scale);
    this.placed = true;
  }

  /** Centres `rect`, unless it is in view already.
   * @param {Rect} rect
   */
  reveal({ x, y, width, height }) {
    const { clientWidth, clientHeight } = this.viewport;
    const [left, top] = [this.x + x * this.scale, this.y + y * this.scale];
    const [right, bottom] = [left + width * this.scale, top + height * this.scale];
    const dx = left < 0 || right > clientWidth ? (clientWidth - left - right) / 2 : 0;
    const dy = top < 0 || bottom > clientHeight ? (clientHeight - top - bottom) / 2 : 0;
    if (dx || dy) this.pan(dx, dy);
  }

  /** @param {number} x @param {number} y @param {number} scale */
  #move(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
    if (event.ctrlKey || event.metaKey) {
      const { left, top } = this.viewport.getBoundingClientRect();
      const factor = Math.exp(clamp(-event.deltaY * unit, -25, 25) * 0.01);
      this.zoom(factor, event.clientX - left, event.clientY - top);
    } else {
      this.pan(-event.deltaX * unit, -event.deltaY * unit);
    }
  }

  /** @param {PointerEvent} start */
  #drag(start) {
    if (start.button !== 0 || !start.isPrimary) return;
    const drag = new AbortController();
    const { signal } = drag;
    let last = start;
    /** @param {PointerEvent} event */
    const follow = (event) => {
      const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (!event.isPrimary || (last === start && Math.hypot(dx, dy) < DRAG_THRESHOLD)) return;
      this.viewport.setPointerCapture(event.pointerId);
      this.pan(dx, dy);
      last = event;
    };
    const end = () => {
      drag.abort();
      if (last === start) return;
      // The click that ends a drag must not change the selection.
      const options = { capture: true, once: true, signal: AbortSignal.timeout(50) };
      window.addEventListener("click", (event) => event.stopPropagation(), options);
    };
    window.addEventListener("pointermove", follow, { signal });
    window.addEventListener("pointerup", end, { signal });
    window.addEventListener("pointercancel", end, { signal });
  }
}

/** @param {number} value @param {number} low @param {number} high */
function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}
