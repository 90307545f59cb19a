// The admin API, and the token that opens it.

const TOKEN_KEY = "egressd-token";
const CALL_LIMIT_MS = 30_000;
const EXPORT_LIMIT_MS = 600_000;

/** egressd answered, and said no. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Unlike a cookie, session storage belongs to one port and one tab. A browser may forbid it.
 * @returns {Storage | undefined}
 */
function storage() {
  try {
    return sessionStorage;
  } catch {
    return undefined;
  }
}

let token = storage()?.getItem(TOKEN_KEY) ?? "";

export function hasToken() {
  return token !== "";
}

/**
 * Logs in with a token or a whole login link. What egressd does not take leaves the tab as it was.
 * @param {string} text
 */
export async function logIn(text) {
  const fragment = /^(?:https?:\/\/[^#]*)?#(.+)/.exec(text.trim())?.[1];
  const decoded = fragment?.replace(/%([0-9a-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
  for (const candidate of new Set([decoded ?? text, text])) {
    // What could not stand in a header is no token, and is refused like any other wrong one.
    const offered = candidate.trim().replace(/[^!-~]/g, "?");
    const isTaken = await send("live/status", { offered }).then(() => true, () => false);
    if (!isTaken) continue;
    token = offered;
    storage()?.setItem(TOKEN_KEY, token);
    return true;
  }
  return false;
}

/** @typedef {{body?: object, signal?: AbortSignal, offered?: string}} Options */

/** @param {string} path @param {Options} options */
async function send(path, { body, signal = AbortSignal.timeout(CALL_LIMIT_MS), offered = token }) {
  const response = await fetch(`api/v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", "X-API-Key": offered },
    body: body && JSON.stringify(body),
    redirect: "error",
    signal,
  });
  if (!response.ok) throw new Refusal(response.status, (await response.json()).error);
  return response;
}

/** @param {string} path @param {Options} options */
async function call(path, options = {}) {
  const response = await send(path, options);
  return response.status === 204 ? null : response.json();
}

/** What to tell a person of a failed call. @param {unknown} error */
export function describe(error) {
  return error instanceof Refusal ? error.message : "egressd did not answer";
}

/** By this a run knows which pages still wait for its last events. */
const PAGE = Math.floor(Math.random() * 2 ** 32);

/** @param {boolean} pause @returns {Promise<import("./types.js").Status>} */
export function fetchStatus(pause) {
  return call(`live/status?page=${PAGE}&pause=${pause}`);
}

export function sendFarewell() {
  return call(`live/farewell?page=${PAGE}`, { body: {} });
}

/** @param {URLSearchParams} view @returns {Promise<import("./types.js").Overview>} */
export function fetchOverview(view) {
  return call(`live?${view}`);
}

/** @param {URLSearchParams} view @param {string} format */
export async function fetchExport(view, format) {
  const response = await send(`live/export/${format}?${view}`, { signal: AbortSignal.timeout(EXPORT_LIMIT_MS) });
  return { file: await response.blob(), leftOut: Number(response.headers.get("X-Left-Out")) };
}

/** @returns {Promise<import("./types.js").Integrity>} */
export function fetchIntegrity() {
  return call("live/integrity");
}

/** @param {string} id @param {string} decision @param {string} scope @returns {Promise<unknown>} */
export function sendAnswer(id, decision, scope) {
  return call(`approvals/${encodeURIComponent(id)}`, { body: { decision, scope } });
}

/** @param {Record<string, string>} subject @returns {Promise<import("./types.js").Changes>} */
export function fetchChanges(subject) {
  return call(`live/changes?${new URLSearchParams(subject)}`);
}

/**
 * @param {Record<string, string>} subject @param {"undo" | "accept"} action @param {string} [file]
 * @returns {Promise<import("./types.js").Outcome>}
 */
export function sendChange(subject, action, file) {
  const signal = AbortSignal.timeout(EXPORT_LIMIT_MS);
  return call(`live/changes?${new URLSearchParams(subject)}`, { body: { action, file }, signal });
}

/** @param {string} client @returns {Promise<import("./types.js").Access>} */
export function fetchAccess(client) {
  return call(`live/access?${new URLSearchParams({ client })}`);
}

/** @param {object} what @returns {Promise<unknown>} */
export function sendRevocation(what) {
  return call("live/access", { body: what });
}
