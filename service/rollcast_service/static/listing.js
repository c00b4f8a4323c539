// The list of series: one page at a time, so that its cost does not grow with their number.

import { get } from "./api.js";
import { byId, show, showText } from "./dom.js";
import { number } from "./format.js";
import { selectByDefault, selected, seriesLink } from "./selection.js";

const PAGE_SIZE = 20;

const search = byId("search");
const list = byId("series");
/** The `after` of every page up to the one shown. */
let trail = [""];
/** Presses of "next" not yet followed. They are counted, since only a loaded page tells where the next one starts. */
let pagesAhead = 0;

const wanted = () => ({ prefix: search.value, after: trail.at(-1), limit: PAGE_SIZE });

/** Returns the number of series in the store. */
export async function refreshListing() {
  const query = wanted();
  const page = await get("series", query);
  if (JSON.stringify(query) !== JSON.stringify(wanted())) return page.total;
  if (pagesAhead && page.next !== null) {
    trail.push(page.next);
    pagesAhead -= 1;
    return refreshListing();
  }
  pagesAhead = 0;
  if (!selected() || !page.total) selectByDefault(page.series[0] ?? null);
  show(list, page.series.map((id) => seriesLink(id)));
  const before = (trail.length - 1) * PAGE_SIZE;
  const range = `${number(before + 1)}–${number(before + page.series.length)}`;
  const outOf = query.prefix ? "" : ` of ${number(page.total)}`;
  showText(byId("page-range"), page.series.length ? range + outOf : "No match");
  // Not `disabled`, which would drop the keyboard's focus on the last page.
  byId("previous").setAttribute("aria-disabled", trail.length === 1);
  byId("next").setAttribute("aria-disabled", page.next === null);
  return page.total;
}

export function onListingChange(changed) {
  search.addEventListener("input", () => {
    [trail, pagesAhead] = [[""], 0];
    changed();
  });
  byId("previous").addEventListener("click", () => {
    if (pagesAhead) pagesAhead -= 1;
    else if (trail.length > 1) trail.pop();
    changed();
  });
  byId("next").addEventListener("click", () => {
    pagesAhead += 1;
    changed();
  });
}

list.parentElement.addEventListener("keydown", (event) => {
  const stops = [search, ...list.querySelectorAll("a")];
  const at = stops.indexOf(event.target);
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (move && at >= 0) {
    event.preventDefault();
    stops[at + move]?.focus();
  } else if (event.key === "Enter" && at === 0) {
    stops[1]?.click();
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    search.focus();
  }
});
