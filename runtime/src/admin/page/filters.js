// The controls of the filters. Each shows the address, and changes it.

import { describe, fetchExport } from "./api.js";
import { borrowed, byId, make, setText } from "./dom.js";
import { counted } from "./format.js";
import { FILTERS, aim, go, isFiltered, link, parameter, parameters } from "./view.js";

const TYPED = ["search", "client", "host"];
const CHOSEN = ["kind", "verdict"];
/** These have no control, and show as a chip that takes them away. */
const CHIPS = ["run", "rule", "model"];
const TYPING_MS = 300;
const DOWNLOAD_MS = 60_000;

let typing = 0;

/** @param {string} id */
function control(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/** A time as a datetime-local input has it, or "" for anything else. @param {string} text */
function local(text) {
  const time = /^\d{4}-/.test(text) ? new Date(text) : undefined;
  if (!time || isNaN(time.getTime())) return "";
  return new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

export function showFilters() {
  for (const name of [...TYPED, ...CHOSEN]) {
    if (control(name).value.trim() !== parameter(name)) control(name).value = parameter(name);
  }
  const [since, until] = [parameter("since"), parameter("until")];
  const period = control("period");
  const wasCustom = period.value === "custom" && byId("times").contains(document.activeElement);
  period.value = since;
  if (until || wasCustom || period.value !== since) period.value = "custom";
  byId("times").hidden = period.value !== "custom";
  for (const name of ["since", "until"]) {
    if (document.activeElement !== control(name)) control(name).value = local(parameter(name));
  }
  const chips = [...CHIPS, ...["since", "until"].filter((name) => period.value === "custom" && !local(parameter(name)))];
  byId("chips").replaceChildren(...chips.filter(parameter).map(chip));
  byId("clear").hidden = !isFiltered();
}

/** @param {string} name */
function chip(name) {
  const anchor = link({ [name]: "" }, `${name} `, borrowed(parameter(name), "code"), make("span", "hint", " ×"));
  anchor.className = "chip";
  anchor.ariaLabel = `Take away the filter on ${name}`;
  return anchor;
}

function applyTyped() {
  clearTimeout(typing);
  go(Object.fromEntries(TYPED.map((name) => [name, control(name).value.trim()])));
}

/** @param {import("./types.js").Overview} overview */
export function suggestNames({ clients, hosts }) {
  for (const [name, { items }] of Object.entries({ client: clients, host: hosts })) {
    if (parameter(name) || document.activeElement === control(name)) continue;
    byId(`${name}-names`).replaceChildren(...items.map((item) => new Option(item.name)));
  }
}

/** @param {string} format */
async function download(format) {
  setText(byId("export-note"), "Exporting…");
  try {
    const { file, leftOut } = await fetchExport(parameters(FILTERS), format);
    const anchor = Object.assign(make("a", ""), { href: URL.createObjectURL(file), download: `egressd-events.${format}` });
    anchor.click();
    setTimeout(() => URL.revokeObjectURL(anchor.href), DOWNLOAD_MS);
    const rest = `The file lacks ${counted(leftOut, "older event")}. Narrow the filters, or use egressd audit log.`;
    setText(byId("export-note"), leftOut ? rest : "Exported.");
  } catch (error) {
    byId("export-note").replaceChildren(borrowed(`Not exported: ${describe(error)}.`));
  }
}

control("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(applyTyped, TYPING_MS);
});
for (const name of ["client", "host"]) control(name).addEventListener("change", applyTyped);
for (const name of CHOSEN) control(name).addEventListener("change", () => go({ [name]: control(name).value }));
for (const name of ["since", "until"]) {
  control(name).addEventListener("change", () => {
    const { value } = control(name);
    go({ [name]: value && new Date(value).toISOString() }, true);
  });
}
control("period").addEventListener("change", () => {
  const { value } = control("period");
  byId("times").hidden = value !== "custom";
  if (value !== "custom") go({ since: value, until: "" });
});
byId("filters").addEventListener("submit", (event) => {
  event.preventDefault();
  applyTyped();
});
for (const format of ["jsonl", "csv"]) byId(`export-${format}`).addEventListener("click", () => download(format));
document.addEventListener("moved", () => setText(byId("export-note"), ""));

aim(/** @type {HTMLAnchorElement} */ (byId("clear")), Object.fromEntries(FILTERS.map((name) => [name, ""])));
