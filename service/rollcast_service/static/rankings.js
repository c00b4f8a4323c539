// The worst and the anomalous series.

import { get } from "./api.js";
import { byId, element, show } from "./dom.js";
import { number } from "./format.js";
import { seriesLink } from "./selection.js";

async function refreshRanking(ranking) {
  const ranked = await get("scores", { ranking, limit: 20 });
  const remark = (score) => element("span", { class: score > 1 ? "bad" : "good" }, `${number(score, 2)}×`);
  show(byId(ranking).querySelector("ul"), ranked.map(({ series_id, score }) => seriesLink(series_id, remark(score))));
}

export const refreshRankings = () => Promise.all(["worst", "anomalous"].map(refreshRanking));
