/** Kernel times as the heat of boxes. */

/** @import { KernelTime } from "./schema.js" */

const LEVELS = 5; // theme.css has a colour for each

/** @param {number} seconds @param {number} most */
export function heatLevel(seconds, most) {
  return most > 0 ? Math.min(Math.floor(Math.sqrt(seconds / most) * LEVELS), LEVELS - 1) : 0;
}

/** @param {KernelTime[]} kernels */
export function totalSeconds(kernels) {
  return kernels.reduce((sum, kernel) => sum + kernel.seconds, 0);
}

/**
 * Each kernel counts once, on its first box, so the numbers add up to the step. A box that is only
 * ever fused into others' kernels has null.
 * @param {KernelTime[]} kernels
 */
export function secondsByBox(kernels) {
  /** @type {Map<string, number | null>} */
  const times = new Map();
  for (const { boxes, seconds } of kernels) {
    for (const box of boxes) if (!times.has(box)) times.set(box, null);
    if (boxes.length) times.set(boxes[0], (times.get(boxes[0]) ?? 0) + seconds);
  }
  return times;
}
