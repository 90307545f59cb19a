// Top hosts, top clients, and secrets by rule.

import { KeyedList, borrowed, byId, dotted, make, part } from "./dom.js";
import { number } from "./format.js";

/**
 * @typedef {import("./api.js").Rank} Rank
 * @typedef {["allowed" | "flagged" | "denied", string][]} Layers
 */

/** @type {Layers} */
const DECISIONS = [["allowed", "allowed"], ["flagged", "flagged"], ["denied", "denied"]];
/** @type {Layers} */
const FINDINGS = [["flagged", "masked or reported"], ["denied", "blocked"]];

/** @param {string} id @param {Layers} layers @returns {(ranks: Rank[]) => void} */
function ranking(id, layers) {
  let most = 1;
  const list = new KeyedList(byId(id), (/** @type {Rank} */ rank) => rank.name, ({ name }) => {
    const [figures, meter] = [make("span", "hint"), make("span", "meter")];
    return {
      element: make("li", "", borrowed(name, "code"), figures, meter),
      update({ counts }) {
        const present = layers.filter(([layer]) => counts[layer] > 0);
        figures.replaceChildren(...dotted(...present.map(([layer, label]) => `${number(counts[layer])} ${label}`)));
        meter.replaceChildren(...present.map(([layer]) => part(layer, counts[layer] / most)));
      },
    };
  });
  return (ranks) => {
    most = Math.max(1, ...ranks.map(({ counts }) => counts.allowed + counts.flagged + counts.denied));
    list.show(ranks);
  };
}

const showHosts = ranking("host-list", DECISIONS);
const showClients = ranking("client-list", DECISIONS);
const showFindings = ranking("finding-list", FINDINGS);

/** @param {import("./api.js").Overview} overview */
export function showRankings({ hosts, clients, findings }) {
  showHosts(hosts);
  showClients(clients);
  showFindings(findings);
  byId("clients").hidden = clients.length === 0;
}
