/** The last sampled call: a lane for each thread, and a bar for each kernel that it worked on. */

import { axis } from "./charts.js";
import { html } from "./elements.js";
import { duration } from "./format.js";
import { holds } from "./selection.js";

/** @import { Actions } from "./main.js" */
/** @import { Box, Span, Timeline } from "./schema.js" */

const TICKS = [0, 0.25, 0.5, 0.75, 1];
const LABELLED_SHARE = 0.025;

/**
 * @param {HTMLElement} element @param {Timeline | null | undefined} timeline
 * @param {Box | undefined} selected @param {Actions} actions
 */
export function showTimeline(element, timeline, selected, actions) {
  if (!timeline?.seconds) {
    return element.replaceChildren(html("p", { class: "footnote" }, "It appears when the function runs."));
  }
  /** @param {Span} span */
  const bar = ({ label, pane, start, seconds, nodes }) => {
    const share = seconds / timeline.seconds;
    const lit = selected && nodes.some((node) => holds(selected, node)) ? " lit" : "";
    const attributes = {
      class: `span ${pane.replace(/\d+/, "")}${lit}`,
      title: `${label}: ${duration(seconds)}`,
    };
    const drawn = html("div", attributes, share > LABELLED_SHARE ? label : "");
    Object.assign(drawn.style, { left: `${(100 * start) / timeline.seconds}%`, width: `${100 * share}%` });
    // Not a click, which an update between its press and release would swallow.
    drawn.addEventListener("pointerdown", () => actions.show(nodes.slice(0, 1)));
    return drawn;
  };
  const lanes = Array.from({ length: timeline.threads }, (_, thread) => [
    html("span", { class: "summary" }, `thread ${thread}`),
    html("div", { class: "lane" }, ...timeline.spans.filter((span) => span.thread === thread).map(bar)),
  ]);
  const ticks = axis(...TICKS.map((share) => (share ? duration(share * timeline.seconds) : "0")));
  element.replaceChildren(...lanes.flat(), html("span"), ticks);
}
