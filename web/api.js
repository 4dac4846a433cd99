/** The server's API. */

/** @import { Update, View } from "./schema.js" */
/** @typedef {{opened: string[], closed: string[], reduced?: boolean}} Folding */

const token = new URLSearchParams(location.search).get("token") ?? "";

/** @param {string} path @param {Folding} folding */
function address(path, { opened, closed, reduced }) {
  const url = new URL(`api/${path}`, location.href);
  url.searchParams.set("token", token);
  for (const id of opened) url.searchParams.append("opened", id);
  for (const id of closed) url.searchParams.append("closed", id);
  if (reduced) url.searchParams.set("reduced", "true");
  return url;
}

/** @param {number} functionId @param {Folding} folding @returns {Promise<View>} */
export async function fetchView(functionId, folding) {
  const response = await fetch(address(`functions/${functionId}/view`, folding));
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({}));
  throw new Error(body.detail ?? `the server answered ${response.status}`);
}

/**
 * Follows the stream, and reconnects when it breaks. Returns the way to stop.
 * @param {number | null} functionId
 * @param {Folding} folding
 * @param {(update: Update) => void} onUpdate
 * @param {(refused: boolean) => void} onBreak
 */
export function follow(functionId, folding, onUpdate, onBreak) {
  const url = address("stream", folding);
  if (functionId !== null) url.searchParams.set("function", String(functionId));
  const source = new EventSource(url);
  source.onmessage = (event) => onUpdate(JSON.parse(event.data));
  source.onerror = () => onBreak(source.readyState === EventSource.CLOSED);
  return () => source.close();
}
