// The service's rates and latency, from the change in its metrics.

import { getText } from "./api.js";
import { byId, show, term } from "./dom.js";
import { NONE, number } from "./format.js";

const WINDOW_SECONDS = 30;
const DATA_ROUTE = /route="\/(observations|forecast|forecast\/\{series_id\}|api\/v1\/write)"/;

let readings = [];

function parse(text) {
  const reading = { at: performance.now() / 1000, replica: 0, points: 0, forecasts: 0, buckets: new Map() };
  for (const [, name, labels, amount] of text.matchAll(/^rollcast_(\w+)(\{.*\})? (\S+)$/gm)) {
    if (name === "start_time_seconds") reading.replica = Number(amount);
    if (name === "points_accepted_total") reading.points += Number(amount);
    if (name === "forecasts_total") reading.forecasts += Number(amount);
    if (name === "request_seconds_bucket" && DATA_ROUTE.test(labels)) {
      const bound = Number(labels.match(/\ble="([^"]+)"/)[1].replace("+Inf", "Infinity"));
      reading.buckets.set(bound, (reading.buckets.get(bound) ?? 0) + Number(amount));
    }
  }
  reading.requests = reading.buckets.get(Infinity) ?? 0;
  return reading;
}

/** Interpolated within its bucket, as Prometheus does. */
function latency(share, before, now) {
  const rank = share * (now.requests - before.requests);
  let [lowerBound, lowerCount] = [0, 0];
  for (const bound of rank ? [...now.buckets.keys()].sort((a, b) => a - b) : []) {
    const count = now.buckets.get(bound) - (before.buckets.get(bound) ?? 0);
    if (bound === Infinity) return `over ${number(lowerBound)} s`;
    if (count >= rank) {
      const seconds = lowerBound + ((bound - lowerBound) * (rank - lowerCount)) / (count - lowerCount);
      return `${number(seconds * 1000, 2)} ms`;
    }
    [lowerBound, lowerCount] = [bound, count];
  }
  return NONE;
}

export async function refreshVitals(seriesCount) {
  const now = parse(await getText("metrics"));
  // Behind a load balancer the answers come from several replicas, and a restart sets the counters back.
  const continues = (earlier) => earlier.replica === now.replica && earlier.requests <= now.requests;
  readings = [...readings.filter(({ at }) => at > now.at - WINDOW_SECONDS), now];
  const before = readings.find(continues);
  const rate = (counter) => number((now[counter] - before[counter]) / (now.at - before.at), 2);
  show(byId("vitals"), [
    term("Series", number(seriesCount)),
    term("Points/s", rate("points")),
    term("Forecasts/s", rate("forecasts")),
    term("Requests/s", rate("requests")),
    term("Latency p50", latency(0.5, before, now)),
    term("Latency p99", latency(0.99, before, now)),
  ]);
}
