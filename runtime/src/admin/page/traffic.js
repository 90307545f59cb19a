// The totals, and the chart of decisions or bytes over time.

import { byId, make, part, setText, valueOf } from "./dom.js";
import { clock, duration, number, size } from "./format.js";
import { aim } from "./view.js";

/**
 * @typedef {import("./types.js").Sum} Counts
 * @typedef {{layers: [keyof Counts, string][], format: (value: number) => string, steps: number[]}} Measure
 */

/** @type {Measure} */
const DECISIONS = {
  layers: [["allowed", "allowed"], ["flagged", "masked or reported"], ["denied", "denied"]],
  format: number,
  steps: [1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8].flatMap((ten) => [2, 4, 6, 8, 10].map((step) => step * ten)),
};

/** @type {Measure} */
const BYTES = {
  layers: [["bytes_down", "received"], ["bytes_up", "sent"]],
  format: size,
  steps: Array.from({ length: 40 }, (_, power) => 1024 * 2 ** power),
};

/** @type {import("./types.js").Series | undefined} */
let series;
/** The index of the bar under the pointer, or -1. */
let pointedAt = -1;

/** @param {import("./types.js").Overview} overview */
export function showTraffic({ total: { sum: totals }, chart }) {
  const { secrets, bytes_blocked: blocked } = totals;
  setText(byId("total-blocked"), blocked ? `and ${size(blocked)} blocked` : "");
  setText(byId("total-allowed"), number(totals.allowed));
  setText(byId("total-denied"), number(totals.denied));
  setText(byId("total-secrets"), number(secrets));
  setText(byId("total-up"), size(totals.bytes_up));
  setText(byId("total-down"), size(totals.bytes_down));
  byId("total-denied").classList.toggle("some", totals.denied > 0);
  byId("total-secrets").classList.toggle("some", secrets > 0);
  series = chart;
  drawBars();
}

function measure() {
  return valueOf("measure") === "bytes" ? BYTES : DECISIONS;
}

function drawBars() {
  if (!series) return;
  const { layers, format, steps } = measure();
  const peak = Math.max(...series.bars.map((bar) => layers.reduce((sum, [name]) => sum + bar[name], 0)));
  const top = steps.find((step) => step >= peak) ?? peak;
  const bars = byId("bars");
  const { start, seconds_per_bar: seconds } = series;
  const moment = (/** @type {number} */ index) => start + index * seconds * 1000;
  while (bars.childElementCount > series.bars.length) bars.lastElementChild?.remove();
  series.bars.forEach((counts, index) => {
    const bar = /** @type {HTMLAnchorElement} */ (bars.children[index] ?? bars.appendChild(make("a", "bar")));
    const [since = "", until = ""] = [index, index + 1].map((edge) => new Date(moment(edge)).toISOString());
    aim(bar, { since, until });
    // The chart is one stop of the tab key, and the arrows move within it.
    bar.tabIndex = index === 0 ? 0 : -1;
    bar.ariaLabel = `${clock(moment(index))}: ${sumUp([counts]).map(({ text }) => text).join(", ")}`;
    const present = layers.filter(([name]) => counts[name] > 0);
    bar.replaceChildren(...present.map(([name]) => part(name, counts[name] / top)));
  });
  const [upper, middle] = byId("scale").children;
  if (upper && middle) {
    setText(upper, format(top));
    setText(middle, format(top / 2));
  }
  const sums = sumUp(series.bars).map(({ text }) => text).join(", ");
  byId("chart").ariaLabel = `Since ${clock(series.start)}: ${sums}. At most ${format(peak)} in ${duration(seconds * 1000)}.`;
  drawLegend();
}

/** @param {Counts[]} bars */
function sumUp(bars) {
  const { layers, format } = measure();
  return layers.map(([name, label]) => {
    const sum = bars.reduce((sum, bar) => sum + bar[name], 0);
    return { name, text: `${format(sum)} ${label}` };
  });
}

/** It has the figures of the bar under the pointer, or else of all the bars. */
function drawLegend() {
  if (!series) return;
  const { start, seconds_per_bar: seconds, bars } = series;
  const pointed = bars[pointedAt];
  const span = pointed
    ? `${duration(seconds * 1000)} from ${clock(start + pointedAt * seconds * 1000)}`
    : `Since ${clock(start)}, ${duration(seconds * 1000)} a bar`;
  setText(byId("chart-span"), span);
  const keys = sumUp(pointed ? [pointed] : bars).map(({ name, text }) => make("span", `key ${name}`, text));
  byId("chart-keys").replaceChildren(...keys);
}

byId("measure").addEventListener("change", drawBars);
for (const name of ["pointerover", "pointerleave", "focusin", "focusout"]) {
  byId("bars").addEventListener(name, ({ target }) => {
    const bar = target instanceof Element && ["pointerover", "focusin"].includes(name) && target.closest(".bar");
    pointedAt = bar ? [...byId("bars").children].indexOf(bar) : -1;
    drawLegend();
  });
}
byId("bars").addEventListener("keydown", ({ key }) => {
  const bar = document.activeElement;
  const next = { ArrowLeft: bar?.previousElementSibling, ArrowRight: bar?.nextElementSibling }[key];
  if (next instanceof HTMLElement) next.focus();
});
/** @type {Record<string, import("./view.js").Change>} */
const TOTALS = { allowed: { verdict: "allow" }, denied: { verdict: "deny" }, secrets: { kind: "dlp" } };
for (const [name, change] of Object.entries(TOTALS)) {
  aim(/** @type {HTMLAnchorElement} */ (byId(`total-${name}`)), change);
}
