// What an event was, and what to do about it.

import { borrowed, make, setText } from "./dom.js";
import { announce } from "./status.js";

const COPIED_MS = 1500;

/** Only a plain first word, since a reason may begin with a name. @param {string} text */
export function capitalized(text) {
  const plain = /^(a|an|the|these|it|its|no|not|this|masked|blocked|sent|saw|left|ended) /;
  return text.replace(plain, (word) => word.charAt(0).toUpperCase() + word.slice(1));
}

/** The advice and the remedies of like events, each once. @param {import("./types.js").Row[]} rows */
export function remedies(rows) {
  const all = rows.flatMap((row) => row.explanation ?? []);
  const advice = new Set(all.flatMap((explanation) => explanation.advice ?? []));
  const steps = new Map(all.flatMap((explanation) => explanation.remedies).map((step) => [step.text, step]));
  return [
    ...[...advice].flatMap((text) => text.split("\n")).map((line) => make("p", "remedy hint", borrowed(line))),
    ...[...steps.values()].map(({ lead, key, text }) => {
      const words = make("span", "hint", lead, ...(key ? [" ", borrowed(key, "code")] : []));
      return make("p", "remedy", words, ...copyable(text));
    }),
  ];
}

/** A line, and a button that copies it. @param {string} text */
export function copyable(text) {
  const [shown, button] = [borrowed(text, "code line"), make("button", "small", "Copy")];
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
  // What a terminal would obey as it is pasted stays spelled out on the page.
  return shown.querySelector(".escape") ? [shown] : [shown, button];
}
