// The files that a run or a session changed: a diff of each, with undo and accept.

import { describe, fetchChanges, sendChange } from "./api.js";
import { KeyedList, borrowed, byId, confirming, make, setText } from "./dom.js";
import { counted, number } from "./format.js";
import { parameter } from "./view.js";

/** @typedef {import("./types.js").ChangedFile} ChangedFile */

const PAGE_LENGTH = 50;
/** While the run goes on, its changes are read again after this long, or ten times as long as that took. */
const REST_MS = 3000;
/** Small diffs are open from the start, up to this many. */
const OPEN_FILES = 6;
const OPEN_LINES = 40;
/** @type {Record<string, string>} */
const LINE_CLASSES = { "+": "added", "-": "removed", "@": "hunk" };
/** @type {Record<string, string>} */
const TONES = { created: "good", deleted: "bad" };

const list = new KeyedList(byId("change-list"), (/** @type {ChangedFile} */ file) => JSON.stringify(file), entry);
/** The files that a person has opened or closed. @type {Map<string, boolean>} */
const opened = new Map();
/** @type {Record<string, string> | null} */
let subject = null;
let [offset, count, dueAt, latestCall, hadEnded] = [0, 0, 0, 0, false];

/** Resolves once the changes on show are those of `overview`'s story. @param {import("./types.js").Overview} overview */
export async function showChanges({ run, commands }) {
  const id = parameter("client") || run?.id || "";
  const hasEnded = !parameter("client") && Boolean(run?.end);
  if (id !== (subject?.run ?? "")) {
    [offset, dueAt, latestCall] = [0, 0, latestCall + 1];
    opened.clear();
    list.show([]);
    byId("changes").hidden = true;
    byId("changes-outcome").replaceChildren();
  }
  const workspace = [run?.start, ...commands.items].map((row) => row?.details.workspace).find(Boolean);
  subject = id ? { run: id, ...(workspace && { workspace: String(workspace) }) } : null;
  if (hasEnded !== hadEnded) [hadEnded, dueAt] = [hasEnded, 0];
  if (subject && performance.now() >= dueAt) await load();
}

async function load() {
  const [call, began] = [++latestCall, performance.now()];
  dueAt = Infinity;
  const answer = await fetchChanges({ ...subject, offset: String(offset) }).catch((error) => describe(error));
  if (call !== latestCall) return;
  const hasFailed = typeof answer === "string";
  dueAt = hadEnded && !hasFailed ? Infinity : performance.now() + Math.max(REST_MS, 10 * (performance.now() - began));
  byId("changes-problem").replaceChildren(...(hasFailed ? [borrowed(`The changes cannot be read: ${answer}`)] : []));
  byId("changes").hidden = !hasFailed && answer.count === 0;
  if (hasFailed) return;
  count = answer.count;
  list.show(answer.items);
  const end = offset + answer.items.length;
  setText(byId("changes-note"), count > PAGE_LENGTH ? `${offset + 1} to ${end} of ${number(count)} files` : "");
  byId("changes-back").hidden = offset === 0;
  byId("changes-on").hidden = end >= count;
  const question = `Take back ${counted(answer.to_undo, "file")}?`;
  if (byId("undo-all").dataset.question === `${subject?.run} ${question}`) return;
  byId("undo-all").dataset.question = `${subject?.run} ${question}`;
  byId("undo-all").replaceChildren(answer.to_undo ? confirming("Undo all", question, () => act("undo")) : "");
}

/** @param {"undo" | "accept"} action @param {string} [file] @param {string} [run] An earlier undo or accept. */
async function act(action, file, run) {
  const outcome = byId("changes-outcome");
  try {
    const { id, done, left, remarks } = await sendChange({ ...subject, ...(run && { run }) }, action, file);
    const verb = run ? "Brought back" : action === "undo" ? "Took back" : "Accepted";
    const line = make("p", "", `${verb} ${counted(done, "file")}.`, left ? ` Left ${number(left)} alone:` : " ");
    if (done && !run) {
      const again = make("button", "small", action === "undo" ? "Bring back" : "Take back");
      again.addEventListener("click", () => act("undo", undefined, id), { once: true });
      line.append(again);
    }
    outcome.replaceChildren(line, ...remarks.map((remark) => make("p", "problem", borrowed(remark))));
  } catch (error) {
    outcome.replaceChildren(make("p", "problem", borrowed(`Not done: ${describe(error)}.`)));
  }
  outcome.focus();
  await load();
}

/** @param {ChangedFile} file */
function entry(file) {
  const { id, path, change, held, added, removed, undo, remark } = file;
  const lines = added === null ? ["not text"] : [make("span", "well", `+${added}`), " ", make("span", "ill", `−${removed}`)];
  const summary = make("summary", "", make("span", `tag ${TONES[change] ?? ""}`, change), " ", borrowed(path, "code"), " ");
  summary.append(make("span", "hint", ...lines));
  if (held) summary.append(" ", make("span", "tag warn", held));
  if (!undo) summary.append(" ", make("span", "tag", "taken back"));
  const details = make("details", "", summary);
  details.addEventListener("toggle", () => {
    if (details.open && !summary.nextSibling) details.append(...diff(file));
  });
  summary.addEventListener("click", () => opened.set(path, !details.open));
  details.open = opened.get(path) ?? (held !== null || (count <= OPEN_FILES && file.patch.split("\n").length <= OPEN_LINES));

  const actions = make("div", "actions");
  // A mask could hide code, so only what can be read in full is accepted here.
  const isWhole = !file.is_cut && added !== null && !file.patch.includes("[REDACTED:");
  if (held && isWhole) actions.append(confirming("Accept", "Let the host have it?", () => act("accept", id)));
  if (undo && undo !== "conflict" && undo !== "failed") {
    actions.append(confirming(held ? "Discard" : "Undo", "Take it back?", () => act("undo", id)));
  }
  const elsewhere = isWhole ? "" : " Not all of it is shown here, so read it with egressd diff and use egressd accept.";
  const note = held ? `It could make the host run code, so the host does not have it until you accept it.${elsewhere}` : remark;
  return { element: make("li", "change", details, actions, note ? make("p", "hint", borrowed(note)) : "") };
}

/** @param {ChangedFile} file */
function diff({ notes, patch, is_cut }) {
  const line = (/** @type {string} */ text) => {
    const pieces = text.split("\t").flatMap((piece) => ["\t", borrowed(piece)]).slice(1);
    return make("div", LINE_CLASSES[text.charAt(0)] ?? "", ...pieces);
  };
  const block = make("div", "diff code");
  for (const text of patch.split("\n").filter(Boolean)) block.append(line(text));
  const cut = is_cut ? [make("p", "hint", "This diff is cut short. egressd diff has all of it.")] : [];
  return [...notes.map((note) => make("p", "hint", borrowed(note))), patch ? block : "", ...cut];
}

for (const [id, step] of /** @type {const} */ ([["changes-back", -PAGE_LENGTH], ["changes-on", PAGE_LENGTH]])) {
  byId(id).addEventListener("click", () => {
    offset += step;
    load();
  });
}
