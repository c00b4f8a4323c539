// What an empty service shows: commands that work as they stand.

import { hasKey } from "./api.js";
import { byId, showText } from "./dom.js";

const HOUR_MS = 3600e3;

export function showWelcome() {
  const url = new URL(".", location).href.slice(0, -1);
  const point = (hoursAgo, value) => {
    const time = new Date((Math.floor(Date.now() / HOUR_MS) - hoursAgo) * HOUR_MS);
    return `  {"series_id": "meter-7", "timestamp": "${time.toISOString().replace(".000", "")}", "value": ${value}}`;
  };
  const authorization = hasKey() ? '  -H "Authorization: Bearer $ROLLCAST_API_KEY" \\\n' : "";
  const body = `[\n${point(1, 41.5)},\n${point(0, 43.2)}\n]`;
  const headers = `${authorization}  -H 'Content-Type: application/json'`;
  showText(byId("first-points"), `curl ${url}/observations \\\n${headers} -d '${body}'`);
  showText(byId("first-file"), `rollcast push FILE --url ${url}`);
}
