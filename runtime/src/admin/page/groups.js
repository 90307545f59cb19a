// Denials and secrets. Like ones stand together, with what happened and what to do.

import { KeyedList, borrowed, byId, dotted, folded, make, setText } from "./dom.js";
import { destination, fingerprint, ruleLink, showMore } from "./events.js";
import { capitalized, remedies } from "./explanation.js";
import { clock, counted, number } from "./format.js";
import { announce } from "./status.js";
import { isFiltered, named } from "./view.js";

/** @typedef {import("./types.js").Group} Group */

/** A screen reader is told of new denials no more often than this. */
const ANNOUNCE_EVERY_MS = 10_000;
/** @type {Record<string, [string, string]>} */
const FATES = {
  deny: ["bad", "blocked"],
  redact: ["warn", "masked"],
  tokenize: ["warn", "placeholder"],
  report: ["warn", "let pass"],
};

/** A group is built anew when it gains a target, which may bring a remedy of its own. */
const keyOf = (/** @type {Group} */ group) => `${group.key} ${group.variants.length}`;
const denialList = new KeyedList(byId("denial-list"), keyOf, entry);
const secretList = new KeyedList(byId("secret-list"), keyOf, entry);
/** The groups on show, each with its rank: a repeat must not move one from under the pointer. */
let ranks = new Map();
let announcedAt = performance.now();

document.addEventListener("moved", () => {
  [ranks, announcedAt] = [new Map(), performance.now()];
});

/** @param {import("./types.js").Overview} overview */
export function showGroups({ denials, secrets, progress }) {
  const lastSeen = (/** @type {Group} */ group) => Math.max(...group.variants.map(({ row }) => row.time));
  ranks = new Map([...denials.items, ...secrets.items].map((group) => [group.key, ranks.get(group.key) ?? lastSeen(group)]));
  const ordered = (/** @type {Group[]} */ groups) => [...groups].sort((one, other) => ranks.get(other.key) - ranks.get(one.key));
  const { added } = denialList.show(ordered(denials.items));
  secretList.show(ordered(secrets.items));
  const extent = !progress.is_whole ? " in what has been read so far" : isFiltered() ? " among these events" : "";
  setText(byId("denials-empty"), `Nothing has been denied${extent}.`);
  setText(byId("secrets-empty"), `No secret has been found${extent}.`);
  showMore("denials-more", partial(denials), { verdict: "deny" });
  showMore("secrets-more", partial(secrets), { kind: "dlp" });
  const first = added[0]?.variants[0]?.row;
  if (first && performance.now() - announcedAt > ANNOUNCE_EVERY_MS) {
    announcedAt = performance.now();
    announce(`${counted(added.length, "new denial")}: ${first.host || first.target}`);
  }
}

/** @param {import("./types.js").Some<Group>} groups */
function partial({ items, count, is_partial }) {
  return count > items.length && `The latest ${items.length} of ${is_partial ? "more than " : ""}${number(count)}.`;
}

/** @param {Group} group */
function entry(group) {
  const rows = group.variants.map(({ row }) => row);
  const row = /** @type {import("./types.js").Row} */ (rows.at(-1));
  const [tone, fate] = (row.kind === "dlp" && FATES[row.verdict]) || [];
  const subject = make("p", "subject", ...(fate ? [make("span", `tag ${tone}`, fate), " "] : []));
  subject.append(row.host ? destination(row) : folded(row.target || row.kind, "code"));
  const [when, targets] = [make("p", "hint"), make("ul", "targets")];
  const facts = dotted(row.client && make("span", "", "from ", named("client", row.client)), ruleLink(row), fingerprint(row));
  const what = borrowed(capitalized(row.explanation?.what ?? row.reason));
  const why = make("p", "why", what, make("span", "hint", facts.length ? " · " : "", ...facts));
  let drawnCount = 0;
  return {
    element: make("li", "group", subject, when, targets, why, ...remedies(rows)),
    update(/** @type {Group} */ { count, variants }) {
      if (count === drawnCount) return;
      drawnCount = count;
      const last = Math.max(...variants.map((variant) => variant.row.time));
      setText(when, `${count > 1 ? `${number(count)} times, last at ` : ""}${clock(last)}`);
      if (row.host) targets.replaceChildren(...targetItems(count, variants));
    },
  };
}

/** @param {number} count @param {Group["variants"]} variants */
function targetItems(count, variants) {
  const others = variants.reduce((rest, variant) => rest - variant.count, count);
  if (!others && variants.every(({ row }) => !row.target)) return [];
  const items = variants.map(({ row, count: own }) => {
    const times = own > 1 && own < count ? make("span", "hint", ` ×${number(own)}`) : "";
    return make("li", "", row.target ? folded(row.target, "code path") : make("span", "hint", "a tunnel"), times);
  });
  return others ? [...items, make("li", "hint", `and ${number(others)} more`)] : items;
}
