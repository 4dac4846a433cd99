/** Pan and zoom, by drag, wheel and pinch. */

/** @import { Rect } from "./schema.js" */

const MARGIN = 20;
const DRAG_THRESHOLD = 4;
const [MIN_SCALE, MAX_SCALE, MAX_FITTED_SCALE] = [0.03, 4, 1.15];
const READABLE_SCALE = 0.75;
/** @type {[number, number]} */
const SCROLLING_SCALES = [0.62, 0.95];

export class Camera {
  x = 0;
  y = 0;
  scale = 1;
  /** Whether the reader has placed it, after which it stays put when the pane is resized. */
  placed = false;

  /** @param {SVGSVGElement} viewport @param {SVGGElement} scene @param {() => void} onMove */
  constructor(viewport, scene, onMove) {
    this.onMove = onMove;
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
    this.restore([(clientWidth - size.width * scale) / 2, (clientHeight - size.height * scale) / 2, scale]);
  }

  /** @param {number[]} place */
  restore([x, y, scale]) {
    this.placed = true;
    this.#move(x, y, clamp(scale, MIN_SCALE, MAX_SCALE));
  }

  /** The part of the drawing that is in the viewport. */
  seen() {
    const [{ clientWidth, clientHeight }, { x, y, scale }] = [this.viewport, this];
    return { x: -x / scale, y: -y / scale, width: clientWidth / scale, height: clientHeight / scale };
  }

  /** @param {number} x @param {number} y a point of the drawing */
  centre(x, y) {
    const { width, height } = this.seen();
    this.restore([(width / 2 - x) * this.scale, (height / 2 - y) * this.scale, this.scale]);
  }

  /** For a first look: all of a drawing if it stays readable, and else about its width.
   * @param {{width: number, height: number}} size
   */
  scaleToStart(size) {
    const whole = this.scaleToFit(size);
    return whole < READABLE_SCALE
      ? clamp(this.scaleToFit({ ...size, height: 1 }), ...SCROLLING_SCALES)
      : whole;
  }

  /** Shows all of a drawing if it fits at this scale, and else its top, around `focusX`.
   * @param {{width: number, height: number}} size @param {number} scale @param {number} focusX
   */
  start({ width, height }, scale, focusX) {
    const spare = this.viewport.clientWidth - width * scale;
    const focused = clamp(this.viewport.clientWidth / 2 - focusX * scale, spare - MARGIN, MARGIN);
    const y = Math.max((this.viewport.clientHeight - height * scale) / 2, MARGIN);
    this.#move(spare >= 0 ? spare / 2 : focused, y, scale);
  }

  /** @param {number} factor @param {number} x @param {number} y the point of the viewport that stays */
  zoom(factor, x = this.viewport.clientWidth / 2, y = this.viewport.clientHeight / 2) {
    const ratio = clamp(this.scale * factor, MIN_SCALE, MAX_SCALE) / this.scale;
    this.restore([x - (x - this.x) * ratio, y - (y - this.y) * ratio, this.scale * ratio]);
  }

  /** @param {number} dx @param {number} dy in pixels of the viewport */
  pan(dx, dy) {
    this.restore([this.x + dx, this.y + dy, this.scale]);
  }

  /** Centres `rect`, unless it is in view already, but shows no more than a margin beyond the drawing's end.
   * @param {Rect} rect @param {{height: number}} drawing
   */
  reveal({ x, y, width, height }, drawing) {
    const { clientWidth, clientHeight } = this.viewport;
    const [left, top] = [this.x + x * this.scale, this.y + y * this.scale];
    // Of one that is taller than the viewport, the top. One that is wider may stay.
    const tall = Math.min(height * this.scale, clientHeight - 2 * MARGIN);
    const [right, bottom] = [left + width * this.scale, top + tall];
    const isCut =
      right - left > clientWidth ? right < 0 || left > clientWidth : left < 0 || right > clientWidth;
    const dx = isCut ? (clientWidth - left - right) / 2 : 0;
    const dy = top < 0 || bottom > clientHeight ? (clientHeight - top - bottom) / 2 : 0;
    const lowest = clientHeight - MARGIN - drawing.height * this.scale;
    const settled = clamp(this.y + dy, Math.min(lowest, MARGIN), Math.max(lowest, MARGIN));
    if (dx || dy) this.pan(dx, dy && settled - this.y);
  }

  /** @param {number} x @param {number} y @param {number} scale */
  #move(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.onMove();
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
