// The chosen series: its chart, its model and its scores.

import { Refusal, get, post } from "./api.js";
import { drawChart } from "./chart.js";
import { byId, element, show, showText, term } from "./dom.js";
import { asIfLocal, duration, hasDates, moment, number, percent } from "./format.js";
import { selected } from "./selection.js";

const HISTORY_IN_HORIZONS = 4;
const FEWEST_POINTS = 24;
const READERS_ZONE = new Intl.DateTimeFormat().resolvedOptions().timeZone;

const whole = byId("whole");
const showsAll = () => whole.getAttribute("aria-pressed") === "true";
let shown = null;

/** A series that is unknown or cannot be forecast yet is no failure of the page. */
function unlessAbsent(error) {
  if (error instanceof Refusal && [404, 422].includes(error.status)) return { reason: error.message };
  throw error;
}

export async function refreshDetail() {
  const id = selected();
  if (id === null) return;
  // Ids stay out of the path, where a browser would resolve `..`.
  const [buffer, { forecasts, errors }, scores] = await Promise.all([
    get("observations/", { id }).catch(unlessAbsent),
    post("forecast", { series_ids: [id] }),
    get("scores/", { id }).catch(unlessAbsent),
  ]);
  if (id !== selected()) return;
  shown = { id, observations: buffer.observations, reply: forecasts[0], reason: errors[0]?.reason, scores };
  render();
}

function render() {
  const { id, observations, reply, reason, scores } = shown;
  const table = reply?.forecast;
  const history = toPoints({ timestamp: observations?.timestamp, value: observations?.value }, reply);
  const forecast = toPoints(table, reply);
  document.title = `${id} · Rollcast`;
  showText(byId("series-id"), id);
  showText(byId("zone"), reply && hasDates(reply.step) ? `Dates in ${reply.timezone}` : `Times in ${READERS_ZONE}`);
  show(byId("facts"), reply ? facts(reply) : []);
  show(byId("notes"), (reply?.notes ?? [reason]).map((note) => element("li", {}, note)));
  byId("anomaly").hidden = !scores.anomalous;
  showText(byId("label"), table?.label && `${table.label[0]}, with a probability of ${percent(table.probability[0])}`);
  byId("figure").hidden = whole.hidden = !history.length;
  drawChart(showsAll() ? history : recent(history, forecast), forecast, scores.anomalous, reply?.step);
  show(byId("scores"), scores.scored ? tiles(scores) : []);
  showText(byId("scored"), forecast.length ? (scores.reason ?? whatIsScored(scores)) : "");
}

/** A day or a month keeps the date that it has in its series' zone, wherever the reader is. */
const placed = (stamp, reply) =>
  reply && hasDates(reply.step) ? asIfLocal(Date.parse(stamp), reply.timezone) : Date.parse(stamp);

function toPoints(table, reply) {
  if (!table?.value) return [];
  const { timestamp, value, p10, p90 } = table;
  return timestamp
    .map((stamp, row) => ({ time: placed(stamp, reply), value: value[row], low: p10?.[row], high: p90?.[row] }))
    .filter(({ value }) => value !== null);
}

/** Enough to judge the forecast by, and little enough to leave it room. */
function recent(history, forecast) {
  if (!history.length || !forecast.length) return history;
  const newest = history.at(-1).time;
  const since = newest - HISTORY_IN_HORIZONS * (forecast.at(-1).time - newest);
  return history.filter(({ time }, index) => time >= since || index >= history.length - FEWEST_POINTS);
}

const facts = (reply) => [
  term("Model", `${reply.model} ${reply.model_version}`),
  term("Method", reply.method),
  term("Kind", reply.kind),
  term("Step", duration(reply.step)),
  term("As of", moment(placed(reply.as_of, reply), reply.step)),
  ...(reply.imputed ? [term("Gaps filled", number(reply.imputed))] : []),
];

const tiles = (scores) => [
  term("Live error (MAE)", number(scores.mae)),
  term("Seasonal naive's", number(scores.seasonal_naive_mae)),
  term("Skill", percent(scores.skill, "exceptZero"), scores.skill > 0 ? "good" : scores.skill < 0 ? "bad" : ""),
  term("Inside the 80% band", percent(scores.coverage)),
];

function whatIsScored({ scored, window: covered, leads: [first, last] }) {
  if (!scored) return "Live scores appear as actuals arrive, once there is a season of history to compare with.";
  const leads = `${first === last ? first : `${first} to ${last}`} ${last === 1 ? "step" : "steps"}`;
  const recent = covered < scored ? ` The figures are of the newest ${number(covered)}.` : "";
  return `${number(scored)} scored so far, against the forecasts issued ${leads} earlier.${recent}`;
}

whole.addEventListener("click", () => {
  whole.setAttribute("aria-pressed", !showsAll());
  if (shown) render();
});
