/** The tabs under the panel. Only the open one is sent by the server, and painted. */

import { button, html, setAttribute } from "./elements.js";
import { MemoryTab } from "./memory.js";
import { holds } from "./selection.js";
import { state } from "./state.js";
import { TimesTab } from "./times.js";
import { VariablesTab } from "./variables.js";

/** @import { Actions } from "./main.js" */
/** @import { Box, Live } from "./schema.js" */

export class Dock {
  #body = html("div", { class: "scroller" });
  #tabs;

  /** @param {HTMLElement} element @param {Actions} actions */
  constructor(element, actions) {
    const times = new TimesTab(actions);
    const tabs = [
      { id: "kernels", title: "Kernels", hint: "Time by fused kernel", view: times },
      { id: "ops", title: "Ops", hint: "Time by forward op, with its gradients", view: times },
      { id: "scopes", title: "Scopes", hint: "Time by scope, with its gradients", view: times },
      { id: "memory", title: "Memory", hint: "Memory by tensor", view: new MemoryTab(actions) },
      {
        id: "variables",
        title: "Training",
        hint: "Loss and gradient norms",
        view: new VariablesTab(actions),
      },
    ];
    this.#tabs = tabs.map((tab) => ({
      ...tab,
      control: button(tab.title, tab.hint, () => actions.want({ table: tab.id })),
    }));
    element.append(html("nav", { class: "tabs" }, ...this.#tabs.map(({ control }) => control)), this.#body);
  }

  /** @param {Live | null} live @param {Box | undefined} selected */
  show(live, selected) {
    for (const { id, control, view } of this.#tabs) {
      setAttribute(control, "aria-pressed", id === state.table);
      if (id !== state.table) continue;
      if (this.#body.firstChild !== view.element) this.#body.replaceChildren(view.element);
      /** @param {{nodes: number[]}} row */
      const isLit = ({ nodes }) => !!selected && nodes.some((node) => holds(selected, node));
      view.show(live, isLit);
    }
  }
}
