/** The panes side by side, and the switches that show and hide them. */

import { button } from "./elements.js";
import { secondsByBox } from "./heat.js";
import { PaneView } from "./pane.js";

/** @import { Actions, Mark } from "./pane.js" */
/** @import { Live, Pane, View } from "./schema.js" */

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
    for (const pane of view.panes) {
      const shown = pane.id !== "updates" || !view.panes.some((other) => other !== pane && other.ops > 0);
      (this.#panes.get(pane.id) ?? this.#add(pane, shown)).draw(pane, view.layouts[pane.id], anchor);
    }
    if (!anchor) this.#placeCameras();
  }

  /** @param {Live} live */
  showLive(live) {
    const times = secondsByBox(live.kernels);
    const most = Math.max(0, ...[...times.values()].map((seconds) => seconds ?? 0));
    for (const pane of this.#panes.values()) pane.showLive(live, times, most);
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
      if (pane.element.hidden && ids[0] in pane.layout.rects) this.#setShown(pane, true);
    }
    for (const pane of this.#panes.values()) pane.reveal(ids);
  }

  /** @param {Pane} pane @param {boolean} shown */
  #add(pane, shown) {
    const view = new PaneView(pane, this.actions);
    const control = button(pane.title, `Show or hide: ${pane.title}`, () =>
      this.#setShown(view, !!view.element.hidden),
    );
    control.dataset.pane = pane.id;
    this.switches.append(control);
    this.element.append(view.element);
    this.#panes.set(pane.id, view);
    this.#setShown(view, shown);
    return view;
  }

  /** @param {PaneView} view @param {boolean} shown */
  #setShown(view, shown) {
    view.element.hidden = !shown;
    this.switches.querySelector(`[data-pane="${view.pane.id}"]`)?.setAttribute("aria-pressed", String(shown));
    for (const pane of this.#panes.values()) pane.camera.placed = false;
    this.#placeCameras();
  }

  /** The passes share one scale, so that an op and its gradient look alike. */
  #placeCameras() {
    const shown = [...this.#panes.values()].filter((view) => !view.element.hidden && view.layout.width);
    /** @param {PaneView} view */
    const fitting = (view) => view.camera.scaleToFit(view.layout);
    const shared = Math.min(...shown.filter((view) => view.pane.id !== "updates").map(fitting));
    for (const view of shown) {
      if (!view.camera.placed) view.start(view.pane.id === "updates" ? fitting(view) : shared);
    }
  }
}
