// Numbers and times, in the reader's locale and zone.

export const NONE = "–";

export function number(value, digits = 3) {
  if (!Number.isFinite(value)) return NONE;
  const size = Math.abs(value);
  const isExtreme = size >= 1e15 || (size > 0 && size < 1e-4);
  const wholeDigits = isExtreme || size < 1 ? 0 : Math.floor(Math.log10(size)) + 1;
  return (value + 0).toLocaleString(undefined, {
    notation: isExtreme ? "scientific" : "standard",
    maximumSignificantDigits: Math.min(Math.max(digits, wholeDigits), 17),
  });
}

/** With the digits it takes to tell values `resolution` apart: a wave of 10 may ride on 1e9. */
export function resolved(value, resolution, isCompact = false) {
  const magnitude = (size) => Math.floor(Math.log10(Math.abs(size)));
  const digits = value ? Math.max(magnitude(value) - magnitude(resolution) + 1, 1) : 1;
  if (isCompact && digits <= 4 && Math.abs(value) >= 1e4 && Math.abs(value) < 1e15) {
    // Other locales write a million as `m`, which on an axis reads as a thousandth.
    return value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: digits });
  }
  return number(value, digits);
}

export const percent = (share, signDisplay = "auto") =>
  Number.isFinite(share) ? share.toLocaleString(undefined, { style: "percent", signDisplay }) : NONE;

/** With a `step` of a day or more, only as much of the date as that has. */
export function moment(time, step = "PT") {
  const date = new Date(time);
  if (hasDates(step)) {
    const day = /^P\d+[MY]$/.test(step) ? {} : { weekday: "short", day: "numeric" };
    return date.toLocaleDateString(undefined, { year: "numeric", month: "short", ...day });
  }
  const day = { weekday: "short", year: "numeric", month: "short", day: "numeric" };
  const second = date.getSeconds() ? "2-digit" : undefined;
  return date.toLocaleString(undefined, { ...day, hour: "numeric", minute: "2-digit", second });
}

export const hasDates = (step) => !step.startsWith("PT");

const clocks = new Map();

/** The instant at which the reader's clock shows what a zone's clock shows at `time`. */
export function asIfLocal(time, timeZone) {
  if (!clocks.has(timeZone)) {
    clocks.set(timeZone, new Intl.DateTimeFormat("sv", { timeZone, dateStyle: "short", timeStyle: "medium" }));
  }
  return Date.parse(clocks.get(timeZone).format(time).replace(" ", "T"));
}

const UNITS = { PY: "year", PM: "month", PD: "day", PTH: "hour", PTM: "minute", PTS: "second" };

/** A step as the API writes it, such as `PT15M`. */
export function duration(iso) {
  const [, start, count, letter] = iso.match(/^(PT?)([\d.]+)(\w)$/);
  return Number(count).toLocaleString(undefined, { style: "unit", unit: UNITS[start + letter], unitDisplay: "long" });
}
