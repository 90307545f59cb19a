// The lists of all runs, sessions, clients and hosts, and the heading of one's story.

import { KeyedList, borrowed, byId, dotted, folded, make, setText } from "./dom.js";
import { pageLink } from "./events.js";
import { clock, counted, duration, number, size } from "./format.js";
import { isFiltered, link, parameter } from "./view.js";

/**
 * @typedef {import("./types.js").Party} Party
 * @typedef {import("./types.js").Course} Course
 */

export const LISTS = ["runs", "sessions", "clients", "hosts"];
const PAGE_LENGTH = 50;
const ID_SHOWN = 8;

const keyOf = (/** @type {Party} */ party) => `${parameter("list")} ${party.name}`;
const list = new KeyedList(byId("party-list"), keyOf, entry);
let drawnStory = "";

/** @param {import("./types.js").Overview} overview */
export function showList({ list: parties, progress }) {
  if (!parties) return;
  const [name, offset] = [parameter("list"), Number(parameter("offset")) || 0];
  list.show(parties.items);
  const end = offset + parties.items.length;
  const order = name === "hosts" ? "the busiest first" : "the latest first";
  const bound = parties.is_partial || !progress.is_whole ? "at least " : "";
  const none = `There are no ${name}${isFiltered() ? " among these events" : " in the log"}${progress.is_whole ? "" : " so far"}.`;
  setText(byId("list-note"), end > offset ? `${offset + 1} to ${end} of ${bound}${number(parties.count)}, ${order}` : none);
  pageLink("list-back", offset ? { offset: String(Math.max(0, offset - PAGE_LENGTH) || "") } : null);
  pageLink("list-on", end < parties.count ? { offset: String(end) } : null);
}

/** @param {Course} course */
function outcome({ end, is_running }) {
  const exit = end?.details.exit;
  if (end) return make("span", `tag ${exit ? "bad" : "good"}`, exit === undefined ? "ended" : `exit ${exit}`);
  const tag = make("span", `tag ${is_running ? "live" : ""}`, is_running ? "running" : "no end recorded");
  if (!is_running) tag.title = "It is running elsewhere, or was killed";
  return tag;
}

/** @param {Course} course */
function whereabouts({ start, replica }) {
  const [workspace, machine] = [start?.details.workspace, replica || start?.details.replica];
  return [
    workspace ? make("span", "", "in ", borrowed(String(workspace), "code")) : "",
    machine ? make("span", "", "on ", borrowed(String(machine), "code")) : "",
  ];
}

/** @param {{earliest: number, latest: number}} times */
function period({ earliest, latest }) {
  return `${clock(earliest)}, for ${duration(latest - earliest)}`;
}

/** @param {Party} party */
function entry({ name, course }) {
  const filter = course ? "run" : parameter("list") === "hosts" ? "host" : "client";
  const title = course ? (course.start?.target.slice(0, 200) ?? "Its start is no longer in the log") : name;
  const [state, about, figures] = [make("span", ""), make("p", "hint"), make("p", "figures")];
  const subject = make("p", "subject", link({ [filter]: name, list: "" }, borrowed(title, "code")), " ", state);
  let drawn = "";
  return {
    element: make("li", "party", subject, figures, about),
    update(/** @type {Party} */ party) {
      if (drawn === (drawn = JSON.stringify(party))) return;
      const { sum, course: now } = party;
      state.replaceChildren(now ? outcome(now) : "");
      const own = now ? [...whereabouts(now), make("span", "code", name.slice(0, ID_SHOWN))] : [];
      about.replaceChildren(...dotted(period(now ?? party), ...own));
      figures.replaceChildren(...dotted(
        `${number(sum.allowed)} allowed`,
        sum.denied > 0 && make("span", "ill", `${number(sum.denied)} denied`),
        sum.secrets > 0 && make("span", "wary", counted(sum.secrets, "secret")),
        sum.bytes_up > 0 && `${size(sum.bytes_up)} sent`,
      ));
    },
  };
}

/** The heading of the run, session or client that the filters name. @param {import("./types.js").Overview} overview */
export function showStory({ run, total }) {
  const client = parameter("client");
  byId("story").hidden = !run && !client;
  const seen = total.sum.events > 0 ? period(total) : "";
  if (drawnStory === (drawnStory = JSON.stringify([client, run, seen, total.is_session]))) return;
  if (client) {
    setText(byId("story-kind"), total.is_session ? "Session" : "Client");
    byId("story-title").replaceChildren(borrowed(client, "code"));
    byId("story-facts").replaceChildren(seen && `Seen from ${seen}`);
  } else if (run) {
    setText(byId("story-kind"), `Run ${run.id}`);
    byId("story-title").replaceChildren(folded(run.start?.target ?? "Its start is no longer in the log", "code"));
    byId("story-facts").replaceChildren(outcome(run), " ", ...dotted(`Started ${period(run)}`, ...whereabouts(run)));
  }
}
