/** Times as colours. */

const LEVELS = 5; // theme.css has a colour for each

/** @param {number} seconds @param {number} most */
export function heatLevel(seconds, most) {
  return String(most > 0 ? Math.min(Math.floor(Math.sqrt(seconds / most) * LEVELS), LEVELS - 1) : 0);
}
