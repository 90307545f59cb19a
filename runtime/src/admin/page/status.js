// What the page says of itself and of the log: the pills, the banners, and words for a screen reader.

import { KeyedList, borrowed, byId, make, setText } from "./dom.js";
import { counted } from "./format.js";

/** @typedef {{tone: "warn" | "bad", text: string}} Banner */

/** @type {Map<string, Banner>} */
const banners = new Map();
const bannerList = new KeyedList(
  byId("banners"),
  (/** @type {Banner} */ banner) => banner.text,
  ({ tone, text }) => ({ element: make("p", `banner ${tone}`, borrowed(text)) }),
);

/** With no text, takes the topic's banner away.
 * @param {string} topic @param {Banner["tone"]} tone @param {string | null} text */
export function setBanner(topic, tone, text) {
  if (text) banners.set(topic, { tone, text });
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

/** @param {import("./api.js").Integrity} integrity */
export function showIntegrity(integrity) {
  if (integrity.status === "verifies") {
    const events = counted(integrity.events, "event");
    setPill("integrity", "good", `Log verifies: ${integrity.is_whole ? "" : "newest "}${events}`);
    setBanner("integrity", "bad", null);
  } else if (integrity.status === "tampered") {
    setPill("integrity", "bad", "Log tampered with");
    setBanner("integrity", "bad", `The audit log was tampered with, at ${integrity.why}. Run egressd audit verify.`);
  } else {
    setPill("integrity", "warn", "Log not checked");
    setBanner("integrity", "warn", `The audit log cannot be checked: ${integrity.why}`);
  }
}

/** @param {import("./api.js").Snapshot} snapshot */
export function showGaps({ problem, overview: { lost, unread } }) {
  setBanner("problem", "bad", problem && `The audit log cannot be read, so decisions are missing here: ${problem}`);
  setBanner("lost", "bad", lost ? `${counted(lost, "decision")} could not be written to the audit log.` : null);
  const gone = `This page leaves out ${counted(unread, "older event")}, removed or too far back when it looked.`;
  setBanner("unread", "warn", unread ? gone : null);
}
