/** What lights up beside a selected box. */

/** @import { Mark } from "./pane.js" */
/** @import { Box, KernelTime } from "./schema.js" */

/** @param {Box | undefined} box @param {KernelTime[]} kernels */
export function marksFor(box, kernels) {
  /** @type {Map<string, Mark>} */
  const marks = new Map();
  if (!box) return marks;
  for (const kernel of kernelsOf(box, kernels)) for (const id of kernel.boxes) marks.set(id, "fused");
  for (const id of box.saved) marks.set(id, "saved");
  for (const id of box.counterparts) marks.set(id, "counterpart");
  return marks.set(box.id, "selected");
}

/** @param {Box} box @param {KernelTime[]} kernels */
export function kernelsOf(box, kernels) {
  return kernels.filter((kernel) => kernel.boxes.includes(box.id));
}
