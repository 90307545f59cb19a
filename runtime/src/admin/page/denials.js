// Each denial, with its reason and what would allow it.

import { KeyedList, borrowed, byId, dotted, folded, make, setText } from "./dom.js";
import { clock, counted, number } from "./format.js";
import { announce } from "./status.js";

/** @typedef {import("./api.js").Denial} Denial */

/** A screen reader is told of new denials no more often than this. */
const ANNOUNCE_EVERY_MS = 10_000;
const COPIED_MS = 1500;

const list = new KeyedList(byId("denial-list"), (/** @type {Denial} */ denial) => `${denial.id} ${denial.destination}`, entry);
let announcedAt = performance.now();

/** @param {import("./api.js").Overview} overview */
export function showDenials({ denials }) {
  const { added } = list.show(denials);
  if (added[0] && performance.now() - announcedAt > ANNOUNCE_EVERY_MS) {
    announcedAt = performance.now();
    announce(`${counted(added.length, "new denial")}: ${added[0].destination || added[0].target}`);
  }
}

/** @param {Denial} denial */
function entry({ destination, target, client, kind, rule, reason, remedy, line }) {
  const subject = make("p", "code", folded(destination || target || kind, "subject"));
  if (destination && target) subject.append(" ", folded(target, "path"));
  const when = make("p", "hint");
  const facts = dotted(client && make("span", "", "from ", borrowed(client)), rule && borrowed(rule, "code"));
  const why = make("p", "why", borrowed(capitalized(reason)), make("span", "hint", " · ", ...facts));
  const element = make("li", "denial", subject, when, why);
  if (line) {
    const text = `- ${line.item}`;
    const shown = borrowed(text, "code line");
    const lead = line.key.endsWith("dlp.exempt") ? "If it is no secret, add to " : "To allow it, add to ";
    element.append(make("p", "remedy", make("span", "hint", lead, borrowed(line.key, "code")), shown, copyButton(text, shown)));
  } else if (remedy) {
    element.append(make("p", "remedy hint", borrowed(`To allow it: ${remedy}`)));
  }
  return {
    element,
    update(/** @type {Denial} */ { count, last_time }) {
      setText(when, `${count > 1 ? `${number(count)} times, last at ` : ""}${clock(last_time)}`);
    },
  };
}

/** Only a plain first word, since a reason may begin with a name. @param {string} reason */
function capitalized(reason) {
  return reason.replace(/^(a|an|the|it|its|no|this) /, (word) => word.charAt(0).toUpperCase() + word.slice(1));
}

/** @param {string} text @param {HTMLElement} shown */
function copyButton(text, shown) {
  const button = make("button", "", "Copy");
  button.ariaLabel = `Copy ${text}`;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
      setText(button, "Copied");
      announce("Copied");
      setTimeout(() => setText(button, "Copy"), COPIED_MS);
    } catch {
      // Only HTTPS and localhost have the clipboard.
      getSelection()?.selectAllChildren(shown);
    }
  });
  return button;
}
