// What the page says of itself and of the log: the pills, the banners, and words for a screen reader.

import { KeyedList, borrowed, byId, make, setText } from "./dom.js";
import { counted } from "./format.js";

/** @typedef {{tone: "note" | "warn" | "bad", text: string, command?: string}} Banner */

/** @type {Map<string, Banner>} */
const banners = new Map();
const bannerList = new KeyedList(
  byId("banners"),
  (/** @type {Banner} */ banner) => banner.text,
  ({ tone, text, command }) => {
    const [first = "", ...quoted] = text.split("\n");
    const element = make("div", `banner ${tone}`, borrowed(first), command ? borrowed(command, "code line") : "");
    element.append(...quoted.map((line) => make("p", "code", borrowed(line))));
    return { element };
  },
);

/** With no text, takes the topic's banner away.
 * @param {string} topic @param {Banner["tone"]} tone @param {string | null} text @param {string} [command] */
export function setBanner(topic, tone, text, command) {
  if (text) banners.set(topic, { tone, text, command });
  else banners.delete(topic);
  const { added, removed } = bannerList.show([...banners.values()]);
  if (added.length || removed) document.dispatchEvent(new Event("shifted"));
}

/** @param {string} id @param {"good" | "warn" | "bad" | ""} tone @param {string} text */
export function setPill(id, tone, text) {
  byId(id).className = `pill ${tone}`;
  setText(byId(id), text);
}

/** @param {string} text */
export function announce(text) {
  byId("announcer").replaceChildren(borrowed(text));
}

/** @param {import("./types.js").Integrity} integrity */
export function showIntegrity(integrity) {
  if (integrity.status === "verifies") {
    const events = counted(integrity.events, "event");
    setPill("integrity", "good", `Log verifies: ${integrity.is_whole ? "" : "newest "}${events}`);
    setBanner("integrity", "bad", null);
  } else if (integrity.status === "absent") {
    setPill("integrity", "", "");
  } else if (integrity.status === "tampered") {
    setPill("integrity", "bad", "Log tampered with");
    setBanner("integrity", "bad", `The audit log was tampered with, at ${integrity.why}. Run egressd audit verify.`);
  } else {
    setPill("integrity", "warn", "Log not checked");
    setBanner("integrity", "warn", `The audit log cannot be checked: ${integrity.why}`);
  }
}

/** What egressd says is wrong just now. @param {string[]} alarms */
export function showAlarms(alarms) {
  for (let index = 0; index < alarms.length || banners.has(`alarm ${index}`); index += 1) {
    setBanner(`alarm ${index}`, "bad", alarms[index] ?? null);
  }
}

/** All the ways in which the figures on show fall short of what happened. @param {import("./types.js").Overview} overview */
export function showGaps({ lost, damaged, progress: { read, unread, is_whole, removed } }) {
  setBanner("lost", "bad", lost ? `${counted(lost, "decision")} of this time could not be written to the audit log.` : null);
  const unreadable = `${counted(damaged, "event")} cannot be read, and ${damaged > 1 ? "are" : "is"} left out. Run egressd audit verify.`;
  setBanner("damaged", "bad", damaged ? unreadable : null);
  const share = unread ? ` ${Math.floor((100 * read) / (read + unread))}% is done, the newest first.` : "";
  setText(byId("progress"), is_whole ? "" : `Still reading the log, so all that follows is partial.${share}`);
  setText(byId("removed"), removed ? `Retention has removed the oldest ${counted(removed, "event")}.` : "");
}
