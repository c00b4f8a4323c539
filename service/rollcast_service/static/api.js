// Requests to the service. Paths are relative, so that the page also works under a proxy's prefix.

const KEY_ITEM = "rollcast-key";
const TIMEOUT_MS = 20_000;

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const hasKey = () => sessionStorage.getItem(KEY_ITEM) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY_ITEM, key.trim());

/** `fetch` takes a header's bytes as the characters of a string. */
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function request(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (hasKey()) headers.Authorization = `Bearer ${asBytes(sessionStorage.getItem(KEY_ITEM))}`;
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(path, { ...options, headers, signal, cache: "no-store" });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.detail ?? `the service answered ${response.status}`);
}

export const get = async (path, query = {}) => (await request(`${path}?${new URLSearchParams(query)}`)).json();
export const getText = async (path) => (await request(path)).text();
export const post = async (path, body) => (await request(path, { method: "POST", body: JSON.stringify(body) })).json();
