// Where a chart's axes get their labels.

import { resolved } from "./format.js";

/** Round values that enclose `low` and `high`. */
export function valueTicks(low, high, most) {
  if (high - low <= Math.abs(high) * 1e-14) {
    const margin = Math.abs(high) / 10 || 1;
    [low, high] = [low - margin, high + margin];
  }
  const least = (high - low) / most;
  const decade = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * decade).find((size) => size >= least) ?? least;
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, index) => {
    const at = (first + index) * step;
    return { at, label: resolved(at, step, true) };
  });
}

const CLOCK = { hour: "numeric", minute: "2-digit" };
const DAY = { month: "short", day: "numeric" };
// `field` counts in the arguments of `new Date`, which steps along the local calendar.
const UNITS = [
  { field: 5, ms: 1e3, counts: [1, 5, 15, 30], style: { ...CLOCK, second: "2-digit" } },
  { field: 4, ms: 60e3, counts: [1, 2, 5, 15, 30], style: CLOCK },
  { field: 3, ms: 3600e3, counts: [1, 3, 6, 12], style: CLOCK },
  { field: 2, ms: 86400e3, counts: [1, 2, 4, 7, 14], style: DAY },
  { field: 1, ms: 2630e6, counts: [1, 3, 6], style: { month: "short", year: "numeric" } },
  { field: 0, ms: 31557e6, counts: [1, 2, 5, 10, 25, 100, 500], style: { year: "numeric" } },
];
const INTERVALS = UNITS.flatMap((unit) => unit.counts.map((count) => ({ ...unit, count })));

/** Round local times from `start` to `end`. */
export function timeTicks(start, end, most) {
  const { field, count, style } = INTERVALS.find(({ ms, count }) => ms * count * most >= end - start);
  const from = new Date(start);
  const day = [from.getFullYear(), from.getMonth(), from.getDate()];
  const fields = [...day, from.getHours(), from.getMinutes(), from.getSeconds()].slice(0, field + 1);
  if (field === 0) fields.push(0);
  const ticks = [];
  for (fields[field] -= field === 2 ? 0 : fields[field] % count; ; fields[field] += count) {
    const date = new Date(...fields);
    if (date > end) return ticks;
    const isMidnight = field > 2 && !date.getHours() && !date.getMinutes() && !date.getSeconds();
    // An hour that a clock change skips comes out as the next one.
    if (date >= start && !ticks.some(({ at }) => at === +date)) {
      ticks.push({ at: +date, label: date.toLocaleString(undefined, isMidnight ? DAY : style) });
    }
  }
}
