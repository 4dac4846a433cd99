/** What lights up beside a selected box, and where the keys lead from it. */

/** @import { Mark } from "./pane.js" */
/** @import { Box, Details, View } from "./schema.js" */

/** @param {Box} box @param {number} node */
export function holds({ span: [start, stop] }, node) {
  return start <= node && node < stop;
}

/** @param {Box | undefined} box @param {Details | null} details @param {Box[]} boxes */
export function marksFor(box, details, boxes) {
  /** @type {Map<string, Mark>} */
  const marks = new Map();
  if (!box) return marks;
  const fused = details?.kernels.flatMap((kernel) => kernel.nodes) ?? [];
  for (const other of boxes) if (fused.some((node) => holds(other, node))) marks.set(other.id, "fused");
  const counterparts = boxes.filter((other) => box.counterparts.includes(other.id));
  // A forward op's saved tensors are those that its gradient reads.
  for (const one of [box, ...counterparts.filter((other) => other.title.startsWith("∇"))]) {
    for (const id of one.saved) marks.set(id, "saved");
  }
  for (const id of box.counterparts) marks.set(id, "counterpart");
  return marks.set(box.id, "selected");
}

/** The box that lies that way: along an edge if one goes there, and else the nearest.
 * @param {View} view @param {string} id @param {[number, number]} direction
 */
export function boxTowards(view, id, [dx, dy]) {
  const pane = view.panes.find(({ boxes }) => boxes.some((box) => box.id === id));
  if (!pane) return undefined;
  /** @param {string} box */
  const centre = (box) => {
    const { x, y, width, height } = view.layouts[pane.id].rects[box];
    return [x + width / 2, y + height / 2];
  };
  const [x, y] = centre(id);
  const linked = pane.edges.flatMap(({ source, target }) =>
    source === id ? target : target === id ? source : [],
  );
  const ahead = pane.boxes.flatMap((box) => {
    const [bx, by] = centre(box.id);
    const [along, aside] = [(bx - x) * dx + (by - y) * dy, Math.abs((bx - x) * dy + (by - y) * dx)];
    const detour = dy && !linked.includes(box.id) ? 1e6 : 0;
    return along > 20 ? [{ id: box.id, cost: along + aside * (dx ? 4 : 1) + detour }] : [];
  });
  return ahead.sort((a, b) => a.cost - b.cost)[0]?.id;
}
