// The admin API, and the token that opens it. Times are in milliseconds since the Unix epoch.

/**
 * @typedef {Record<"allowed" | "flagged" | "denied" | "bytes_up" | "bytes_down", number>} Counts
 * @typedef {{name: string, counts: Counts}} Rank
 * @typedef {{start: number, seconds_per_bar: number, bars: Counts[]}} Series
 * @typedef {{
 *   id: string, expires_at: string, session_id: string, kind: string, target: string, rule: string,
 *   fields: {count: number, covers: string | null},
 * }} Approval
 * @typedef {{
 *   id: number, last_time: number, count: number, kind: string, client: string, destination: string,
 *   target: string, rule: string, reason: string, remedy: string, line: {key: string, item: string} | null,
 * }} Denial
 * @typedef {{
 *   id: number, time: number, kind: string, verdict: string, client: string, host: string, port: number,
 *   target: string, rule: string, reason: string, phase: string, error: string, status: number | null,
 *   bytes_up: number, bytes_down: number, count: number,
 * }} Row
 * @typedef {{
 *   command: string, unread: number, lost: number, totals: Counts, secrets: number, traffic: Series,
 *   hosts: Rank[], clients: Rank[], findings: Rank[], denials: Denial[], decisions: Row[],
 * }} Overview
 * @typedef {{
 *   now: number, run: string, is_behind: boolean, problem: string | null,
 *   approvals: Approval[], approvals_waiting: number, overview: Overview,
 * }} Snapshot
 * @typedef {{status: "verifies", events: number, is_whole: boolean}
 *   | {status: "tampered" | "unchecked", why: string}} Integrity
 * @typedef {Record<"window" | "kind" | "verdict" | "search", string>} View
 */

const TOKEN_KEY = "egressd-token";
const CALL_LIMIT_MS = 15_000;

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

/** @param {string} text */
export function setToken(text) {
  // What could not stand in a header is no token, and is refused like any other wrong one.
  token = text.trim().replace(/[^!-~]/g, "?");
  storage()?.setItem(TOKEN_KEY, token);
}

/** Moves a token out of the address bar, where a screenshot or a bookmark would keep it. */
export function takeTokenFromAddress() {
  const fragment = location.hash.slice(1);
  if (fragment) {
    setToken(fragment.replace(/%([0-9a-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16))));
    history.replaceState(null, "", location.pathname);
  }
}

/** @param {string} path @param {object} [body] */
async function call(path, body) {
  const response = await fetch(`api/v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", "X-API-Key": token },
    body: body && JSON.stringify(body),
    redirect: "error",
    signal: AbortSignal.timeout(CALL_LIMIT_MS),
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

/** @param {View} view @returns {Promise<Snapshot>} */
export function fetchSnapshot(view) {
  return call(`live?${new URLSearchParams(view)}`);
}

/** @returns {Promise<Integrity>} */
export function fetchIntegrity() {
  return call("live/integrity");
}

/** @param {string} id @param {string} decision @param {string} scope @returns {Promise<unknown>} */
export function sendAnswer(id, decision, scope) {
  return call(`approvals/${encodeURIComponent(id)}`, { decision, scope });
}
