// Asks egressd what is going on, again and again, and hands the answers to the panels.

import { showAccess } from "./access.js";
import { Refusal, describe, fetchIntegrity, fetchOverview, fetchStatus, hasToken, logIn, sendFarewell } from "./api.js";
import { showApprovals } from "./approvals.js";
import { showChanges } from "./changes.js";
import { borrowed, byId, setText, valueOf } from "./dom.js";
import { showEvents } from "./events.js";
import { showFilters, suggestNames } from "./filters.js";
import { showGroups } from "./groups.js";
import { LISTS, showList, showStory } from "./lists.js";
import { showRankings } from "./rankings.js";
import { setBanner, setPill, showAlarms, showGaps, showIntegrity } from "./status.js";
import { showTraffic } from "./traffic.js";
import { FILTERS, aim, go, parameter, parameters } from "./view.js";

const POLL_MS = 1000;
/** `egressd ui` connects to a fleet's store anew for each look at it. */
const STORE_POLL_MS = 5000;
const RETRY_MS = 1500;
const CHECK_MS = 2000;

/** @type {import("./types.js").Status | undefined} */
let status;
/** @type {"out" | "live" | "lost" | "ended"} */
let phase = "out";
let [isPaused, isWhole] = [false, true];
/** These count the calls, so that an answer that was overtaken is dropped. */
let [latestRead, latestWatch] = [0, 0];
let [timer, nextCheck] = [0, 0];

function tab() {
  return parameter("tab") === "access" ? "access" : LISTS.includes(parameter("list")) ? parameter("list") : "activity";
}

function showPhase() {
  byId("login").hidden = phase !== "out";
  for (const id of ["board", "controls", "tabs"]) byId(id).hidden = phase === "out";
  byId("pause").hidden = phase !== "live";
  document.body.classList.toggle("over", phase === "ended");
  if (phase === "ended") setPill("connection", "", "Ended");
  else if (phase === "lost") setPill("connection", "bad", "Not connected");
  else if (isPaused || !isWhole) setPill("connection", "warn", isPaused ? "Paused" : "Reading the log");
  else if (status?.alarms.length) setPill("connection", "bad", "Needs attention");
  else setPill("connection", "good", "Live");
}

/** Reads what the address asks for, and again a moment later. */
async function read() {
  clearTimeout(timer);
  if (phase !== "live") return;
  const call = ++latestRead;
  if (tab() === "access") {
    isWhole = true;
    setText(byId("progress"), "");
    await showAccess();
  } else {
    await readHistory(call);
  }
  if (call !== latestRead || phase !== "live") return;
  byId("board").ariaBusy = "false";
  const rest = tab() === "access" && status?.mode === "ui" ? STORE_POLL_MS : POLL_MS;
  if (!isWhole || !(isPaused || document.hidden)) timer = setTimeout(read, isWhole ? rest : 0);
  checkLog();
}

/** Gives the overview, and the promise of its changed files. @param {number} call */
async function readHistory(call) {
  const view = parameters([...FILTERS, "before", ...(tab() === "activity" ? [] : ["list", "offset"])]);
  const overview = await fetchOverview(view).catch((/** @type {Error} */ error) => error);
  if (call !== latestRead) return undefined;
  const isWrong = overview instanceof Refusal && overview.status === 400;
  const source = status?.is_fleet ? "archive" : "audit log";
  const why = isWrong ? "These filters cannot be used" : `The ${source} cannot be read, so this is not up to date`;
  setBanner("history", "bad", overview instanceof Refusal && overview.status !== 401 ? `${why}: ${describe(overview)}` : null);
  isWhole = overview instanceof Error || overview.progress.is_whole;
  byId("board").classList.toggle("stale", overview instanceof Refusal);
  showPhase();
  if (overview instanceof Error) return undefined;
  showGaps(overview);
  suggestNames(overview);
  if (tab() !== "activity") return void showList(overview);
  showStory(overview);
  showTraffic(overview);
  showRankings(overview);
  showGroups(overview);
  showEvents(overview);
  return { overview, changes: showChanges(overview) };
}

/** Follows the process. egressd makes the pause between two calls, so a tab that is out of sight keeps up. */
async function watch() {
  const call = ++latestWatch;
  for (let pause = false; ; ) {
    /** @type {import("./types.js").Status | Error} */
    const answer = await fetchStatus(pause).catch((/** @type {Error} */ error) => error);
    if (call !== latestWatch) return;
    if (answer instanceof Refusal && answer.status === 401) return showLogin(hasToken());
    pause = !(answer instanceof Error);
    if (answer instanceof Error) {
      showOutage(answer);
      await new Promise((resume) => setTimeout(resume, RETRY_MS));
    } else {
      showStatus(answer);
      if (answer.has_ended) return showEnd(answer);
    }
  }
}

/** @param {import("./types.js").Status} next */
function showStatus(next) {
  const wasLive = phase === "live";
  [status, phase] = [next, "live"];
  if (!wasLive) byId("source").replaceChildren(borrowed(next.is_fleet ? "the fleet's archive" : next.state));
  setBanner("outage", "bad", null);
  showAlarms(next.alarms);
  // An action that waits has a deadline, so no pause holds it back.
  showApprovals(next);
  showPhase();
  if (!wasLive) showView();
}

/** The run waits for this page, which reads its last events and then lets it go. @param {import("./types.js").Status} last */
async function showEnd({ home, reopening }) {
  clearTimeout(timer);
  phase = "ended";
  let shown;
  do shown = tab() === "access" ? undefined : await readHistory(++latestRead);
  while (shown && !isWhole);
  const isOwn = shown?.overview.run?.id === home;
  const own = isOwn ? shown?.overview : await fetchOverview(new URLSearchParams({ run: home ?? "" })).catch(() => undefined);
  await Promise.all([shown?.changes, fetchIntegrity().then(showIntegrity, () => undefined)]);
  const exit = own?.run?.end?.details.exit;
  const how = exit === undefined ? "The run has ended" : `The run has ended with exit status ${exit}`;
  setBanner("ended", exit ? "warn" : "note", `${how}, and this page with it. To look further, or to undo:`, reopening);
  byId("board").ariaBusy = "false";
  showPhase();
  await sendFarewell().catch(() => undefined);
}

async function checkLog() {
  if (performance.now() < nextCheck || document.hidden) return;
  nextCheck = Infinity;
  await fetchIntegrity().then(showIntegrity, () => setPill("integrity", "", "Log not checked"));
  nextCheck = performance.now() + CHECK_MS;
}

/** @param {Error} error */
function showOutage(error) {
  phase = "lost";
  showPhase();
  setPill("integrity", "", "");
  const why = error instanceof Refusal ? error.message : "it has ended, or cannot be reached";
  const then = status ? " This is the last that it showed. The page goes on when it is back. Until then:" : "";
  setBanner("outage", "bad", `egressd does not answer: ${why}.${then}`, status?.reopening);
  showApprovals({ now: 0, approvals: [], approvals_waiting: 0, may_answer: false, is_fleet: false });
}

/** @param {boolean} wasRefused */
function showLogin(wasRefused) {
  phase = "out";
  showPhase();
  setBanner("outage", "bad", null);
  setText(byId("login-problem"), wasRefused ? "That token is not this egressd's." : "");
  byId("token").focus();
}

function showView() {
  if (phase === "ended") return;
  for (const name of ["activity", ...LISTS, "access"]) byId(`tab-${name}`).ariaCurrent = name === tab() ? "page" : null;
  byId("activity").hidden = tab() !== "activity";
  byId("access").hidden = tab() !== "access";
  byId("list").hidden = !LISTS.includes(tab());
  byId("filters").classList.toggle("only-client", tab() === "access");
  byId("board").ariaBusy = "true";
  setBanner("access", "bad", null);
  showFilters();
  read();
}

/** A link that logs in opens on the run that it was printed for. @param {string} text */
async function enter(text) {
  if (!(await logIn(text))) return false;
  const home = await fetchStatus(false).then((first) => first.home, () => null);
  if (home && !location.search) go({ run: home }, true);
  watch();
  return true;
}

/** Moves a token out of the address bar, where a screenshot or a bookmark would keep it. */
async function start() {
  const fragment = location.hash;
  history.replaceState(null, "", location.pathname + location.search);
  if (fragment && (await enter(fragment))) return;
  if (hasToken()) watch();
  else showLogin(fragment !== "");
}

byId("login").addEventListener("submit", async (event) => {
  event.preventDefault();
  const text = valueOf("token");
  /** @type {HTMLFormElement} */ (byId("login")).reset();
  if (!(await enter(text))) showLogin(true);
});

byId("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  setText(byId("pause"), isPaused ? "Resume" : "Pause");
  showPhase();
  if (!isPaused) return read();
  clearTimeout(timer);
  latestRead += 1;
});

/** @param {string} name @param {import("./view.js").Change} change */
const aimTab = (name, change) => aim(/** @type {HTMLAnchorElement} */ (byId(`tab-${name}`)), { tab: "", list: "", ...change });
aimTab("activity", {});
aimTab("access", { tab: "access" });
// A list is not narrowed to the one of its own kind that was being read.
aimTab("runs", { list: "runs", run: "" });
aimTab("sessions", { list: "sessions", client: "" });
aimTab("clients", { list: "clients", client: "" });
aimTab("hosts", { list: "hosts", host: "" });

document.addEventListener("moved", showView);
document.addEventListener("visibilitychange", () => isPaused || read());
document.addEventListener("answered", () => phase === "live" && watch());
addEventListener("hashchange", start);
start();
