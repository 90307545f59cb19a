// Top hosts, top clients, secrets by rule, and models.

import { KeyedList, byId, dotted, make, part, setText } from "./dom.js";
import { showMore } from "./events.js";
import { counted, number } from "./format.js";
import { named, parameter } from "./view.js";

/**
 * @typedef {import("./types.js").Party} Party
 * @typedef {import("./types.js").Overview} Overview
 * @typedef {["allowed" | "flagged" | "denied", string][]} Layers
 */

/** @type {Layers} */
const DECISIONS = [["allowed", "allowed"], ["flagged", "flagged"], ["denied", "denied"]];
/** @type {Layers} */
const FINDINGS = [["flagged", "masked or reported"], ["denied", "blocked"]];

/**
 * @param {string} filter @param {Layers} layers @param {import("./view.js").Change} whole
 * @returns {(ranks: import("./types.js").Some<Party>) => void}
 */
function ranking(filter, layers, whole) {
  let most = 1;
  const list = new KeyedList(byId(`${filter}-list`), (/** @type {Party} */ rank) => rank.name, ({ name }) => {
    const [figures, meter, anchor] = [make("span", "hint"), make("span", "meter"), named(filter, name, name, "code")];
    anchor.append(figures, meter);
    return {
      element: make("li", "", anchor),
      update({ sum }) {
        const present = layers.filter(([layer]) => sum[layer] > 0);
        setText(figures, dotted(...present.map(([layer, label]) => `${number(sum[layer])} ${label}`)).join(""));
        meter.replaceChildren(...present.map(([layer]) => part(layer, sum[layer] / most)));
      },
    };
  });
  return ({ items, count, is_partial }) => {
    most = Math.max(1, ...items.map(({ sum }) => sum.allowed + sum.flagged + sum.denied));
    list.show(items);
    const text = `The busiest ${items.length} of ${is_partial ? "more than " : ""}${number(count)}.`;
    showMore(`${filter}s-more`, count > items.length && text, whole);
  };
}

const showHosts = ranking("host", DECISIONS, { list: "hosts" });
const showClients = ranking("client", DECISIONS, { list: "clients" });
const showRules = ranking("rule", FINDINGS, { kind: "dlp" });

const models = new KeyedList(byId("model-list"), (/** @type {Overview["models"][0]} */ model) => model.name, ({ name }) => {
  const [calls, figures] = [make("span", "hint"), make("p", "hint")];
  return {
    element: make("li", "", name ? named("model", name, name, "code") : "Not named", calls, figures),
    update({ usage: { requests, input_tokens, cached_tokens, output_tokens } }) {
      setText(calls, ` · ${counted(requests, "request")}`);
      const cached = cached_tokens ? ` (${number(cached_tokens)} cached)` : "";
      setText(figures, `${number(input_tokens)} tokens in${cached} · ${number(output_tokens)} out`);
    },
  };
});

/** @param {Overview} overview */
export function showRankings(overview) {
  showHosts(overview.hosts);
  showClients(overview.clients);
  showRules(overview.rules);
  models.show(overview.models);
  byId("clients").hidden = overview.clients.count === 0 || parameter("client") !== "";
  byId("rules").hidden = overview.rules.count === 0;
  byId("models").hidden = overview.models.length === 0;
}
