// What the page shows is in its address, so that a reload, the back button and a shared link all keep it.

import { borrowed, make } from "./dom.js";

/** @typedef {Record<string, string>} Change  An empty value takes its parameter away. */

export const FILTERS = ["since", "until", "run", "client", "host", "rule", "model", "kind", "verdict", "search"];
/** A place in a list means nothing under other filters. */
const PLACES = ["before", "offset"];

/** @param {string} name */
export function parameter(name) {
  return new URLSearchParams(location.search).get(name) ?? "";
}

export function isFiltered() {
  return FILTERS.some(parameter);
}

/** @param {string[]} names */
export function parameters(names) {
  return new URLSearchParams(names.filter(parameter).map((name) => [name, parameter(name)]));
}

/** The address of this view, with a change. @param {Change} change */
export function address(change) {
  const next = new URLSearchParams(location.search);
  for (const name of PLACES) next.delete(name);
  for (const [name, value] of Object.entries(change)) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  return location.pathname + (next.size ? `?${next}` : "");
}

/** A change that first takes every filter away. @param {Change} change */
export function only(change) {
  return { ...Object.fromEntries([...FILTERS, "list", "tab"].map((name) => [name, ""])), ...change };
}

/** @param {Change} change @param {boolean} replaces Whether the back button skips the present view. */
export function go(change, replaces = false) {
  const next = address(change);
  if (next === location.pathname + location.search) return;
  history[replaces ? "replaceState" : "pushState"](null, "", next);
  document.dispatchEvent(new Event("moved"));
}

/** @type {WeakMap<Element, Change>} */
const changes = new WeakMap();

/**
 * Makes `anchor` lead to the view that is then shown, with a change.
 * @param {HTMLAnchorElement} anchor @param {Change} change
 */
export function aim(anchor, change) {
  changes.set(anchor, change);
  anchor.href = address(change);
  return anchor;
}

/** @param {Change} change @param {(Node | string)[]} children */
export function link(change, ...children) {
  return aim(make("a", "", ...children), change);
}

/** A name that leads to its events. @param {string} filter @param {string} name @param {string} shown */
export function named(filter, name, shown = name, className = "") {
  return link({ [filter]: name, list: "", tab: "" }, borrowed(shown, className));
}

document.addEventListener("click", (event) => {
  const anchor = event.target instanceof Element ? event.target.closest("a") : null;
  const change = anchor && changes.get(anchor);
  if (!change || event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const place = document.getElementById(anchor.dataset.scroll ?? "top");
  go(change);
  place?.scrollIntoView();
  place?.focus({ preventScroll: true });
});

// A link that stays on the page through a move must then lead on from the new view.
document.addEventListener("moved", () => {
  for (const anchor of document.links) {
    const change = changes.get(anchor);
    if (change) anchor.href = address(change);
  }
});

addEventListener("popstate", () => document.dispatchEvent(new Event("moved")));
