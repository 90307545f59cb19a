// The table of events, a page at a time, and the short lists of a story.

import { KeyedList, borrowed, byId, dotted, folded, make, setText } from "./dom.js";
import { capitalized, remedies } from "./explanation.js";
import { clock, counted, number, size } from "./format.js";
import { aim, isFiltered, link, named, parameter } from "./view.js";

/** @typedef {import("./types.js").Row} Row */

/** Kinds of event that decide nothing. */
const MILESTONES = ["start", "end", "policy", "session"];
/** @type {Record<string, string>} */
const TONES = { allow: "good", deny: "bad" };
/** Enough of a fingerprint to tell secrets apart. A masked diff shows as much. */
const FINGERPRINT_SHOWN = 8;

const placeOf = (/** @type {Row} */ row) => row.place;
const rows = new KeyedList(byId("event-rows"), placeOf, tableRow);
const lists = /** @type {const} */ ([
  ["commands", "command", new KeyedList(byId("command-list"), placeOf, listItem)],
  ["questions", "approval", new KeyedList(byId("question-list"), placeOf, listItem)],
  ["files", "file", new KeyedList(byId("file-list"), placeOf, listItem)],
]);

/** @param {import("./types.js").Overview} overview */
export function showEvents(overview) {
  const { events, total, clients, progress } = overview;
  rows.show(events.items);
  byId("events").classList.toggle("has-clients", clients.count > 0);
  const [skipped, shown] = [total.sum.events - events.count, events.items.length];
  const all = `${progress.is_whole ? "" : "at least "}${total.sum.events.toLocaleString("en")}`;
  let note = `${(skipped + 1).toLocaleString("en")} to ${(skipped + shown).toLocaleString("en")} of ${all}, newest first`;
  if (shown === 0) note = isFiltered() ? "No event matches." : "Nothing has been recorded yet.";
  if (shown === 0 && !progress.is_whole) note = "No event matches so far. Still reading the log…";
  setText(byId("events-note"), note);
  pageLink("newest", parameter("before") ? { before: "" } : null);
  pageLink("older", events.count > shown && events.last ? { before: events.last } : null);

  const isStory = Boolean(parameter("run") || parameter("client")) && !parameter("kind");
  for (const [name, kind, list] of lists) {
    const { items, count } = overview[name];
    // A story is told from its start, and its heading has the run's own command and end.
    const told = items.filter((row) => isStory && (row.client || !MILESTONES.includes(row.kind))).reverse();
    list.show(told);
    byId(name).hidden = told.length === 0;
    showMore(`${name}-more`, count > items.length && "These are only the last.", { kind });
  }
}

/** @param {string} id @param {import("./view.js").Change | null} change */
export function pageLink(id, change) {
  byId(id).hidden = !change;
  if (change) aim(/** @type {HTMLAnchorElement} */ (byId(id)), change);
}

/**
 * Says that a list is partial, and leads to the whole.
 * @param {string} id @param {string | false} text @param {import("./view.js").Change} change
 */
export function showMore(id, text, change) {
  const note = byId(id);
  if (!text) return note.replaceChildren();
  if (note.firstChild) return setText(note.firstChild, `${text} `);
  const all = link(change, "See all");
  if (!change.list) all.dataset.scroll = "events-title";
  note.append(`${text} `, all);
}

/** @param {Row} row */
export function destination({ host, port }) {
  const bare = host.replace(/^\[|\]$/g, "");
  const name = bare.includes(":") ? `[${bare}]` : bare;
  return named("host", bare, port ? `${name}:${port}` : name, "code");
}

/** @param {Row} row */
export function fingerprint({ details }) {
  const text = String(details.fingerprint ?? "");
  const anchor = text && named("search", text, `#${text.slice(0, FINGERPRINT_SHOWN)}`, "code");
  if (anchor) anchor.title = `The secret's fingerprint: ${text}`;
  return anchor;
}

/** @param {Row} row */
export function ruleLink({ kind, rule }) {
  return rule && named("rule", kind === "dlp" ? rule.replace(/^dlp:/, "") : rule, rule, "code");
}

/** @param {Row} row */
function verdictTag({ kind, verdict }) {
  const isMilestone = MILESTONES.includes(kind) && verdict === "allow";
  return isMilestone ? "" : make("span", `tag ${TONES[verdict] ?? "warn"}`, verdict);
}

/** @param {Row} row */
function tableRow(row) {
  const bytes = row.bytes_up + row.bytes_down;
  const moved = make("td", "size", bytes ? size(bytes) : "");
  if (bytes) moved.title = `${size(row.bytes_up)} from the agent, ${size(row.bytes_down)} to it`;
  const [what, toggle] = [make("td", "action", ...action(row)), make("button", "plain", clock(row.time))];
  toggle.ariaExpanded = "false";
  toggle.title = "Show all of this event";
  toggle.addEventListener("click", () => {
    const open = what.querySelector(".whole");
    toggle.ariaExpanded = String(!open);
    if (open) open.remove();
    else what.append(whole(row));
  });
  const element = make(
    "tr",
    "",
    make("td", "time", toggle),
    make("td", "verdict", verdictTag(row)),
    make("td", "kind", row.kind),
    make("td", "client", row.client && named("client", row.client)),
    what,
    make("td", "rule", ruleLink(row)),
    moved,
  );
  return { element };
}

/** @param {Row} row */
function listItem(row) {
  const tag = row.verdict === "allow" && row.kind !== "approval" ? "" : verdictTag(row);
  const what = make("div", "action", tag, tag && " ", ...action(row), ...remedies([row]));
  return { element: make("li", "step", make("span", "hint", clock(row.time)), what) };
}

/** @param {Row} row @returns {(Node | string)[]} */
function action(row) {
  const { host, target, verdict, kind, reason, count, details, explanation } = row;
  const why = explanation?.what ?? (verdict !== "allow" || ["approval", "policy", "session"].includes(kind) ? reason : "");
  const tokens = Number(details.input_tokens ?? 0) + Number(details.output_tokens ?? 0);
  const notes = dotted(
    count > 1 && `${number(count)} times`,
    "status" in details && String(details.status),
    "exit" in details && `exit ${details.exit}`,
    "phase" in details && (details.phase === "open" ? "opened" : "closed"),
    tokens > 0 && counted(tokens, "token"),
    why && borrowed(host || target ? why : capitalized(why)),
    fingerprint(row),
    "by" in details && borrowed(`by ${details.by}`),
    "error" in details && !explanation && borrowed(`failed: ${details.error}`),
  );
  return [
    ...(host ? [destination(row), " "] : []),
    folded(target, host ? "code path" : "code"),
    notes.length ? make("span", "hint", host || target ? " · " : "", ...notes) : "",
  ];
}

/** @param {Row} row */
function whole(row) {
  const facts = { time: new Date(row.time).toISOString(), id: row.id, reason: row.reason, ...row.details };
  const pairs = Object.entries(facts).filter(([, value]) => value !== "");
  const list = make("dl", "facts", make("dt", "", "run"), make("dd", "", named("run", row.run, row.run, "code")));
  for (const [name, value] of pairs) list.append(make("dt", "", borrowed(name)), make("dd", "", borrowed(String(value), "code")));
  return make("div", "whole", ...remedies([row]), list);
}
