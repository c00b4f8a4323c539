// Which series is shown. It is in the address, so that a link or the back button leads to it.

import { element } from "./dom.js";

let fallback = null;

const addressOf = (id) => `#${new URLSearchParams({ series: id })}`;

export const selected = () => new URLSearchParams(location.hash.slice(1)).get("series") || fallback;

/** What to show while the address names no series. */
export function selectByDefault(id) {
  fallback = id;
}

export function seriesLink(id, ...remarks) {
  const attributes = { href: addressOf(id), "aria-current": id === selected() };
  return element("li", {}, element("a", attributes, element("bdi", {}, id), ...remarks));
}
