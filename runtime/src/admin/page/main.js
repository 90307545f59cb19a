// Asks egressd what is going on, again and again, and hands the answer to the panels.

import { Refusal, fetchIntegrity, fetchSnapshot, hasToken, setToken, takeTokenFromAddress } from "./api.js";
import { showApprovals } from "./approvals.js";
import { showDecisions } from "./decisions.js";
import { showDenials } from "./denials.js";
import { borrowed, byId, setText, valueOf } from "./dom.js";
import { showRankings } from "./rankings.js";
import { setBanner, setPill, showGaps, showIntegrity } from "./status.js";
import { showTraffic } from "./traffic.js";

const POLL_MS = 500;
const CATCH_UP_MS = 100;
/** In a tab that is out of sight, only the title's count of approvals matters. */
const SLOW_POLL_MS = 2000;
const CHECK_MS = 2000;

let isPaused = false;
/** What the panels were last drawn for. A change of filter redraws them even in a pause. */
let drawnView = "";
let command = "";
let timer = 0;
/** Counts the calls, so that an answer that was overtaken is dropped. */
let latestCall = 0;
let nextCheck = 0;

async function poll() {
  clearTimeout(timer);
  const call = ++latestCall;
  const view = { window: valueOf("window"), kind: valueOf("kind"), verdict: valueOf("verdict"), search: valueOf("search") };
  const answer = await fetchSnapshot(view).catch((/** @type {Error} */ error) => error);
  if (call !== latestCall) return;
  if (answer instanceof Refusal && answer.status === 401) return showLogin();
  if (answer instanceof Error) {
    timer = setTimeout(poll, SLOW_POLL_MS);
    return showOutage(answer);
  }
  timer = setTimeout(poll, document.hidden ? SLOW_POLL_MS : answer.is_behind ? CATCH_UP_MS : POLL_MS);
  show(answer, view);
  if (!document.hidden) checkLog();
}

/** @param {import("./api.js").Snapshot} snapshot @param {import("./api.js").View} view */
function show(snapshot, view) {
  const { overview } = snapshot;
  setLoggedIn(true);
  setBanner("outage", "bad", null);
  if (isPaused) setPill("connection", "warn", "Paused");
  else if (snapshot.is_behind) setPill("connection", "warn", "Catching up");
  else setPill("connection", "good", "Live");
  if (command !== overview.command) {
    command = overview.command;
    byId("command").replaceChildren(borrowed(command));
  }
  byId("command").title = `Run ${snapshot.run}`;
  showGaps(snapshot);
  // An action that waits has a deadline, so no pause holds it back.
  showApprovals(snapshot);
  if (isPaused && drawnView === JSON.stringify(view)) return;
  drawnView = JSON.stringify(view);
  showTraffic(overview);
  showRankings(overview);
  showDenials(overview);
  showDecisions(overview, view.kind !== "all" || view.verdict !== "all" || view.search !== "");
}

async function checkLog() {
  if (performance.now() < nextCheck) return;
  nextCheck = Infinity;
  await fetchIntegrity().then(showIntegrity, () => setPill("integrity", "", "Log not checked"));
  nextCheck = performance.now() + CHECK_MS;
}

/** @param {Error} error */
function showOutage(error) {
  setPill("connection", "bad", "Not connected");
  setPill("integrity", "", "");
  const why = error instanceof Refusal ? error.message : "it has ended, or cannot be reached";
  setBanner("outage", "bad", `egressd does not answer: ${why}. This is the last that it showed.`);
  showApprovals({ now: 0, approvals: [], approvals_waiting: 0 });
}

function showLogin() {
  setLoggedIn(false);
  setBanner("outage", "bad", null);
  setText(byId("login-problem"), hasToken() ? "That token is not this egressd's." : "");
  byId("token").focus();
}

/** @param {boolean} isLoggedIn */
function setLoggedIn(isLoggedIn) {
  byId("login").hidden = isLoggedIn;
  byId("board").hidden = byId("controls").hidden = !isLoggedIn;
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(valueOf("token"));
  /** @type {HTMLFormElement} */ (byId("login")).reset();
  poll();
});

byId("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  setText(byId("pause"), isPaused ? "Resume" : "Pause");
  poll();
});

for (const id of ["window", "kind", "verdict", "search"]) byId(id).addEventListener("input", poll);
for (const name of ["answered", "visibilitychange"]) document.addEventListener(name, poll);
addEventListener("hashchange", () => {
  takeTokenFromAddress();
  poll();
});

takeTokenFromAddress();
poll();
