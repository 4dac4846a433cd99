/** The panes side by side, and the switches that show and hide them. */

import { button } from "./elements.js";
import { PaneView } from "./pane.js";
import { saveState, state } from "./state.js";

/** @import { Actions } from "./main.js" */
/** @import { Mark } from "./pane.js" */
/** @import { Live, Pane, View } from "./schema.js" */

const [NARROWEST, WIDEST] = [380, 760]; // of the widths by which panes share the stage

export class Stage {
  /** @type {Map<string, PaneView>} */
  #panes = new Map();

  /** @param {HTMLElement} element @param {HTMLElement} switches @param {Actions} actions */
  constructor(element, switches, actions) {
    this.element = element;
    this.switches = switches;
    this.actions = actions;
    new ResizeObserver(() => this.#placeCameras()).observe(element);
  }

  clear() {
    this.#panes.clear();
    this.element.replaceChildren();
    this.switches.replaceChildren();
  }

  /** @param {View} view @param {string | null} anchor the group that was just opened or closed */
  draw(view, anchor) {
    const isFresh = !anchor || view.panes.map(({ id }) => id).join() !== [...this.#panes.keys()].join();
    if (isFresh) this.clear();
    for (const pane of view.panes) {
      const layout = view.layouts[pane.id];
      const isAside = pane.id === "updates" && view.panes.some((other) => other !== pane && other.ops > 0);
      const shown = isAside === state.switched.includes(pane.id);
      (this.#panes.get(pane.id) ?? this.#add(pane, layout.width, shown)).draw(pane, layout, anchor);
    }
    if (isFresh) this.#placeCameras();
  }

  /** @param {Live} live */
  showLive(live) {
    const boxes = [...this.#panes.values()].flatMap(({ pane }) => pane.boxes);
    const most = Math.max(0, ...boxes.map(({ id }) => live.heat[id] ?? 0));
    for (const pane of this.#panes.values()) pane.showLive(live, most);
  }

  /** @param {Map<string, Mark>} marks */
  mark(marks) {
    for (const pane of this.#panes.values()) pane.mark(marks);
  }

  /** Shows the pane of the first box, and in each pane brings the first of `ids` into view.
   * @param {string[]} ids
   */
  reveal(ids) {
    for (const pane of this.#panes.values()) {
      if (pane.element.hidden && ids[0] in pane.layout.rects) this.#switch(pane);
    }
    for (const pane of this.#panes.values()) pane.reveal(ids);
  }

  shown() {
    return [...this.#panes.values()].filter((view) => !view.element.hidden && view.layout.width);
  }

  /** @param {Pane} pane @param {number} width @param {boolean} shown */
  #add(pane, width, shown) {
    const view = new PaneView(pane, this.actions);
    const control = button(pane.title.replace("Gradient, o", "O"), `Show or hide: ${pane.title}`, () =>
      this.#switch(view),
    );
    control.dataset.pane = pane.id;
    control.ariaPressed = String(shown);
    view.element.hidden = !shown;
    view.element.style.flexGrow = String(Math.min(Math.max(width, NARROWEST), WIDEST));
    this.switches.append(control);
    this.element.append(view.element);
    this.#panes.set(pane.id, view);
    return view;
  }

  /** @param {PaneView} view */
  #switch(view) {
    const [{ id }, shown] = [view.pane, !!view.element.hidden];
    view.element.hidden = !shown;
    this.switches.querySelector(`[data-pane="${id}"]`)?.setAttribute("aria-pressed", String(shown));
    state.switched = state.switched.includes(id)
      ? state.switched.filter((p) => p !== id)
      : [...state.switched, id];
    state.cameras = {};
    saveState();
    for (const pane of this.#panes.values()) pane.camera.placed = false;
    this.#placeCameras();
  }

  /** The passes share one scale, so that an op and its gradient look alike. */
  #placeCameras() {
    if (!this.element.clientWidth) return;
    /** @param {PaneView} view */
    const fitting = (view) => view.camera.scaleToStart(view.layout);
    const shown = this.shown();
    const shared = Math.min(...shown.filter((view) => view.pane.id !== "updates").map(fitting));
    for (const view of shown) {
      if (view.camera.placed) view.minimap.follow();
      else view.start(view.pane.id === "updates" ? fitting(view) : shared);
    }
  }
}
