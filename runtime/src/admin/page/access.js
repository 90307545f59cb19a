// What has been granted beside the policy: standing answers and run-time clients, and the stops.

import { describe, fetchAccess, sendRevocation } from "./api.js";
import { KeyedList, borrowed, byId, confirming, dotted, make, setText } from "./dom.js";
import { clock, number } from "./format.js";
import { announce, setBanner } from "./status.js";
import { link, only, parameter } from "./view.js";

/** @typedef {import("./types.js").Access} Access */

const keyOf = (/** @type {object} */ item) => JSON.stringify(item);

/** @param {string} name */
function clientLink(name) {
  return link(only({ client: name }), borrowed(name, "code"));
}

/** @param {string | null} time @param {string} otherwise */
function until(time, otherwise) {
  return time ? `until ${clock(Date.parse(time))}` : otherwise;
}

/**
 * @param {(Node | string)[]} subject @param {(Node | string | false)[]} facts
 * @param {string} label @param {string} question @param {object} what
 */
function item(subject, facts, label, question, what) {
  const revoke = async () => {
    const problem = await sendRevocation(what).then(() => "", (error) => `Not done: ${describe(error)}.`);
    byId("access-problem").replaceChildren(problem && borrowed(problem));
    if (!problem) announce("Done");
    byId("access").focus({ preventScroll: true });
    await showAccess();
  };
  const about = make("div", "", make("p", "subject", ...subject), make("p", "hint", ...dotted(...facts)));
  return { element: make("li", "grant", about, confirming(label, question, revoke)) };
}

const answers = new KeyedList(byId("answer-list"), keyOf, (/** @type {import("./types.js").Standing} */ answer) => {
  const { id, client, kind, subject, is_allowed, by, expires_at } = answer;
  const tag = make("span", `tag ${is_allowed ? "good" : "bad"}`, is_allowed ? "allowed" : "denied");
  const whose = client ? make("span", "", "for ", clientLink(client)) : "";
  const facts = [kind, whose, until(expires_at, "until this process ends"), by && borrowed(`by ${by}`)];
  return item([tag, " ", borrowed(subject, "code")], facts, "Revoke", "Leave it to the policy again?", { answer: id });
});

const clients = new KeyedList(byId("enrolled-list"), keyOf, (/** @type {import("./types.js").Client} */ client) => {
  const { name, role, allow, source, expires_at, by } = client;
  const facts = [
    borrowed(`role ${role}`),
    allow.length > 0 && borrowed(`also ${allow.join(", ")}`),
    source ? borrowed(`from ${source}`) : "with a token",
    until(expires_at, "until it is removed"),
    borrowed(`by ${by}`),
  ];
  return item([clientLink(name)], facts, "Revoke", "Cut it off for good?", { client: name });
});

const stops = new KeyedList(byId("stop-list"), keyOf, (/** @type {import("./types.js").Stop} */ stop) => {
  const { client, host, all, note, by, created_at } = stop;
  const subject = client ? ["The client ", clientLink(client)] : host ? ["The host ", borrowed(host, "code")] : ["All traffic"];
  const facts = [`since ${clock(Date.parse(created_at))}`, borrowed(`by ${by}`), note && borrowed(note)];
  return item(subject, facts, "Lift", "Let its traffic go on?", { stop: { client, host, all } });
});

/** @template Item @param {string} id @param {KeyedList<Item>} list @param {import("./types.js").Some<Item> | null} some */
function show(id, list, some) {
  byId(id).hidden = !some;
  list.show(some?.items ?? []);
  const isPartial = some && some.count > some.items.length;
  setText(byId(`${id}-more`), isPartial ? `${some.items.length} of ${number(some.count)}. Name a client to find its own.` : "");
}

export async function showAccess() {
  try {
    const access = await fetchAccess(parameter("client"));
    show("answers", answers, access.answers);
    show("enrolled", clients, access.clients);
    show("stops", stops, access.stops);
    byId("answers-elsewhere").hidden = access.answers !== null;
    setBanner("access", "bad", null);
  } catch (error) {
    setBanner("access", "bad", `Answers and clients cannot be read: ${describe(error)}.`);
  }
}
