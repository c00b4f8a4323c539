// History, forecast and band. A point is {time, value}, and a forecast's also has {low, high}.

import { byId, element, shape, show } from "./dom.js";
import { moment, resolved } from "./format.js";
import { timeTicks, valueTicks } from "./ticks.js";

const MARGIN = { top: 10, right: 10, bottom: 24 };
const CHARACTER_WIDTH = 7;
// Above 3, so that a series of weekdays is not cut at every weekend.
const GAP_IN_STEPS = 3.5;

const box = byId("chart");
const svg = box.querySelector("svg");
const tooltip = byId("tooltip");
const cursor = shape("g", { class: "cursor" });

let content = { history: [], forecast: [], isAnomalous: false };
let points = [];
let scales = null;
/** What the cursor follows: the pointer's {x}, or the {time} that the keys chose. */
let aim = null;

export function drawChart(history, forecast, isAnomalous, step) {
  content = { history, forecast, isAnomalous, step };
  points = [...history, ...forecast];
  draw();
}

function draw() {
  const { clientWidth: width, clientHeight: height } = box;
  scales = points.length && width ? fit(width, height) : null;
  svg.replaceChildren(...(scales ? [...axes(), ...marks(), cursor] : []));
  drawCursor();
}

function fit(width, height) {
  const lowest = points.reduce((least, point) => Math.min(least, point.low ?? point.value), Infinity);
  const highest = points.reduce((most, point) => Math.max(most, point.high ?? point.value), -Infinity);
  const levels = valueTicks(lowest, highest, height / 45);
  const left = 10 + CHARACTER_WIDTH * Math.max(...levels.map(({ label }) => label.length));
  const [right, top, bottom] = [width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
  const padding = points.length === 1 ? 3600e3 : 0;
  const [start, end] = [points[0].time - padding, Math.max(points.at(-1).time + padding, points[0].time + 1)];
  const [floor, ceiling] = [levels[0].at, levels.at(-1).at];
  return {
    left, right, top, bottom, levels,
    times: timeTicks(start, end, Math.max((right - left) / 80, 2)),
    resolution: (ceiling - floor) / 1000,
    x: (time) => left + ((time - start) / (end - start)) * (right - left),
    y: (value) => bottom - ((value - floor) / (ceiling - floor)) * (bottom - top),
  };
}

function axes() {
  const { left, right, bottom, levels, times, x, y } = scales;
  const rules = levels.map(({ at }) => `M${left},${y(at)}H${right}`);
  const notches = times.map(({ at }) => `M${x(at)},${bottom}v5`);
  const text = (label, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, label);
  const fits = ({ at, label }) => {
    const half = (label.length * CHARACTER_WIDTH) / 2;
    return x(at) > half && x(at) + half < right + MARGIN.right;
  };
  return [
    shape("path", { class: "grid", d: [...rules, ...notches].join("") }),
    ...levels.map(({ at, label }) => text(label, left - 8, y(at) + 4, "end")),
    ...times.filter(fits).map(({ at, label }) => text(label, x(at), bottom + 18, "middle")),
  ];
}

function marks() {
  const { right, top, bottom, x, y } = scales;
  const { history, forecast, isAnomalous } = content;
  const newest = history.at(-1);
  const shapes = unbroken(history).map((run) => path("history", run, trace(run, "value")));
  if (forecast.length) {
    const from = x((newest ?? forecast[0]).time);
    // A lone row may lie many steps ahead, and says nothing of those in between.
    const isJoined = forecast.length > 1 && newest?.time < forecast[0].time;
    const run = isJoined ? [newest, ...forecast] : forecast;
    shapes.unshift(
      shape("rect", { class: "ahead", x: from, y: top, width: Math.max(right - from, 0), height: bottom - top }),
      path("band", run, [...trace(run, "high"), ...trace(run, "low").reverse()]),
      path("median", run, trace(run, "value")),
    );
  }
  if (isAnomalous && newest) {
    shapes.push(shape("circle", { class: "anomaly", cx: x(newest.time), cy: y(newest.value), r: 6 }));
  }
  return shapes;
}

const trace = (run, field) =>
  run.map((point) => `${scales.x(point.time).toFixed(1)},${scales.y(point[field] ?? point.value).toFixed(1)}`);

const path = (kind, run, corners) =>
  shape("path", { class: run.length > 1 ? kind : `${kind} lone`, d: `M${corners.join("L")}h0` });

/** The stretches between silences, so that no line is drawn through one. */
function unbroken(history) {
  const gaps = history.slice(1).map((point, index) => point.time - history[index].time);
  const usual = Float64Array.from(gaps).sort()[gaps.length >> 1];
  const runs = [];
  history.forEach((point, index) => {
    if (!index || gaps[index - 1] > GAP_IN_STEPS * usual) runs.push([]);
    runs.at(-1).push(point);
  });
  return runs;
}

function aimedIndex() {
  const target = aim.x ?? scales.x(aim.time);
  const distance = (index) => Math.abs(scales.x(points[index].time) - target);
  return points.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0);
}

function drawCursor() {
  cursor.replaceChildren();
  tooltip.hidden = !(aim && scales);
  if (tooltip.hidden) return;
  const { time, value, low, high } = points[aimedIndex()];
  const x = scales.x(time);
  const text = (amount) => resolved(amount, scales.resolution);
  cursor.append(
    shape("path", { d: `M${x},${scales.top}V${scales.bottom}` }),
    shape("circle", { cx: x, cy: scales.y(value), r: 4 }),
  );
  show(tooltip, [
    element("div", { class: "quiet" }, moment(time, content.step)),
    element("strong", {}, `${low === undefined ? "Actual" : "Forecast"} ${text(value)}`),
    ...(low === undefined ? [] : [element("div", {}, `${text(low)} to ${text(high)}`)]),
  ]);
  const beside = x > box.clientWidth / 2 ? x - tooltip.offsetWidth - 12 : x + 12;
  tooltip.style.left = `${Math.max(Math.min(beside, box.clientWidth - tooltip.offsetWidth), 0)}px`;
}

function aimAt(target) {
  aim = target;
  drawCursor();
}

for (const type of ["pointermove", "pointerdown"]) {
  box.addEventListener(type, (event) => aimAt({ x: event.clientX - box.getBoundingClientRect().left }));
}
box.addEventListener("pointerleave", (event) => event.pointerType === "touch" || aimAt(null));
box.addEventListener("blur", () => aimAt(null));
box.addEventListener("focus", () => aimAt(aim ?? (scales && { time: (content.history.at(-1) ?? points[0]).time })));
box.addEventListener("keydown", (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity }[event.key];
  if (!move || !scales) return;
  event.preventDefault();
  const from = aim ? aimedIndex() : content.history.length - 1;
  aimAt({ time: points[Math.max(Math.min(from + move, points.length - 1), 0)].time });
});
new ResizeObserver(draw).observe(box);
