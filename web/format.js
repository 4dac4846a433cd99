/** Numbers as people read them. */

/** @param {number} value */
function threeDigits(value) {
  return value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds >= 0.9995) return `${threeDigits(seconds)} s`;
  if (seconds >= 0.9995e-3) return `${threeDigits(seconds * 1e3)} ms`;
  return `${(seconds * 1e6).toFixed(seconds < 99.95e-6 ? 1 : 0)} µs`;
}

/** @param {number} share */
export function percent(share) {
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`;
}

/** @param {number} flops @param {number} seconds */
export function gigaflops(flops, seconds) {
  return flops && seconds ? threeDigits(flops / seconds / 1e9) : "";
}

/** @param {number} count */
export function whole(count) {
  return count.toLocaleString("en");
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} count */
export function compact(count) {
  return count.toLocaleString("en", { notation: count < 1e4 ? "standard" : "compact" });
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 4);
  return power ? `${threeDigits(count / 1024 ** power)} ${"KMGT"[power - 1]}iB` : `${count} B`;
}

/** @param {number | null} value */
export function number(value) {
  if (value === null) return "–";
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e6) ? value.toExponential(2) : String(Number(value.toPrecision(4)));
}

/** `f32` for `float32`.
 * @param {string} dtype
 */
export function shortDtype(dtype) {
  return dtype.replace(/(?<=^[a-z])[a-z]+(?=\d)/, "");
}
