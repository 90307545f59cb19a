// The table of the newest decisions.

import { KeyedList, borrowed, byId, dotted, folded, make, setText } from "./dom.js";
import { clock, number, size } from "./format.js";

/** @typedef {import("./api.js").Row} Row */

/** As many as egressd sends at most. */
const FULL = 100;
/** Kinds of event that decide nothing. */
const MILESTONES = ["start", "end", "policy"];
/** @type {Record<string, string>} */
const TONES = { allow: "good", deny: "bad" };

const rows = new KeyedList(byId("decision-rows"), (/** @type {Row} */ row) => `${row.id} ${row.time}`, tableRow);

/** @param {import("./api.js").Overview} overview @param {boolean} isFiltered */
export function showDecisions({ decisions, clients }, isFiltered) {
  rows.show(decisions);
  byId("decisions").classList.toggle("has-clients", clients.length > 0);
  let note = "";
  if (decisions.length === 0) note = isFiltered ? "No recent decision matches." : "No decision yet.";
  if (decisions.length >= FULL) note = "These are the newest of each kind and verdict. egressd audit log has them all.";
  setText(byId("decisions-note"), note);
}

/** @param {Row} row */
function tableRow(row) {
  const isMilestone = MILESTONES.includes(row.kind) && row.verdict === "allow";
  const verdict = isMilestone ? "" : make("span", `tag ${TONES[row.verdict] ?? "warn"}`, row.verdict);
  const bytes = row.bytes_up + row.bytes_down;
  const moved = make("td", "size", bytes ? size(bytes) : "");
  if (bytes) moved.title = `${size(row.bytes_up)} sent, ${size(row.bytes_down)} received`;
  const element = make(
    "tr",
    "",
    make("td", "time", clock(row.time)),
    make("td", "verdict", verdict),
    make("td", "kind", row.kind),
    make("td", "client", borrowed(row.client)),
    action(row),
    make("td", "rule", borrowed(row.rule, "code")),
    moved,
  );
  return { element };
}

/** @param {Row} row */
function action({ host, port, target, verdict, kind, reason, phase, error, status, count }) {
  const name = host.includes(":") && !host.startsWith("[") ? `[${host}]` : host;
  const cell = make("td", "action");
  if (host) cell.append(borrowed(port ? `${name}:${port}` : name, "code"), " ");
  cell.append(folded(target, host ? "code path" : "code"));
  const needsReason = verdict !== "allow" || kind === "approval";
  const notes = dotted(
    count > 1 && `${number(count)} times`,
    status !== null && String(status),
    phase && (phase === "open" ? "opened" : "closed"),
    needsReason && reason && borrowed(reason),
    error && borrowed(`failed: ${error}`),
  );
  if (notes.length) cell.append(make("span", "hint", host || target ? " · " : "", ...notes));
  return cell;
}
