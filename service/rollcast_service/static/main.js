// Chooses the view and keeps it current.

import { Refusal, get, hasKey, setKey } from "./api.js";
import { refreshDetail } from "./detail.js";
import { byId, element, show, showText } from "./dom.js";
import { onListingChange, refreshListing } from "./listing.js";
import { refreshRankings } from "./rankings.js";
import { refreshVitals } from "./vitals.js";
import { showWelcome } from "./welcome.js";

const REFRESH_MS = 2000;

let timer = null;
let isRefreshing = false;
let isOutdated = false;

function showView(name) {
  for (const view of ["locked", "empty", "dashboard"]) byId(view).hidden = view !== name;
  byId("vitals").hidden = name === "locked";
}

function showTrouble(text) {
  byId("trouble").hidden = !text;
  showText(byId("trouble"), text);
}

async function refreshRefusals() {
  const refused = Object.entries((await get("models")).refused);
  byId("refused").hidden = !refused.length;
  show(byId("refused"), refused.map(([name, reason]) => element("p", {}, `Not loaded: ${name}: ${reason}`)));
}

async function refreshAll() {
  const total = await refreshListing();
  showView(total ? "dashboard" : "empty");
  const view = total ? [refreshDetail(), refreshRankings()] : [showWelcome()];
  await Promise.all([...view, refreshVitals(total), refreshRefusals()]);
}

/** Returns whether to go on refreshing. */
async function tryRefresh() {
  try {
    await refreshAll();
    showTrouble("");
  } catch (error) {
    if (error.status === 401) {
      showTrouble("");
      showView("locked");
      byId("wrong-key").hidden = !hasKey();
      byId("key").select();
      return false;
    }
    const cause = error instanceof Refusal ? error.message : `no answer from the service (${error.message})`;
    showTrouble(`Not up to date: ${cause}. Trying again.`);
  }
  return true;
}

/** One round at a time, so that a slow service is not sent ever more requests. A hidden tab sends none. */
async function refresh() {
  isOutdated = isRefreshing;
  if (isRefreshing) return;
  clearTimeout(timer);
  isRefreshing = true;
  const goesOn = await tryRefresh();
  isRefreshing = false;
  if (isOutdated) refresh();
  else if (goesOn && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

byId("locked").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value);
  refresh();
});
onListingChange(refresh);
addEventListener("hashchange", () => {
  byId("series-id").scrollIntoView({ block: "nearest" });
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
