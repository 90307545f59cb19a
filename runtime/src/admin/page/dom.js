// Builds elements. Nothing here parses markup, and the content security policy forbids it.

/** Controls, direction marks, odd spaces and all else that is invisible or moves other text. */
const ACTIVE = /((?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;
const FOLDED_LENGTH = 200;

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** The value of an input or a select. @param {string} id */
export function valueOf(id) {
  return /** @type {HTMLInputElement} */ (byId(id)).value;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {(Node | string)[]} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

/** Text that an agent may have chosen, with each active character spelled out. @param {string} text */
export function borrowed(text, className = "") {
  const pieces = text.split(ACTIVE).map((piece, index) => {
    if (index % 2 === 0) return piece;
    const code = (piece.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0");
    return make("span", "escape", { "\n": "\\n", "\t": "\\t" }[piece] ?? `U+${code}`);
  });
  return make("span", `borrowed ${className}`, ...pieces);
}

/** As `borrowed`, but a long text shows only its start until a person asks for the rest. @param {string} text */
export function folded(text, className = "") {
  if (text.length <= FOLDED_LENGTH) return borrowed(text, className);
  const more = make("button", "small", "Show all");
  const holder = make("span", "", borrowed(`${text.slice(0, FOLDED_LENGTH)}… `, className), more);
  more.addEventListener("click", () => {
    holder.replaceChildren(borrowed(text, className));
    holder.tabIndex = -1;
    holder.focus();
  });
  return holder;
}

/** The parts that are there, with a dot between them. @param {(Node | string | false)[]} parts */
export function dotted(...parts) {
  return parts.flatMap((part) => (part ? [" · ", part] : [])).slice(1);
}

/** Leaves unchanged text alone, so that a selection stays and a screen reader is quiet.
 * @param {Node} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * A button that asks before it acts.
 * @param {string} label @param {string} question @param {() => Promise<void>} act
 */
export function confirming(label, question, act) {
  const [button, yes, no] = [make("button", "small ask", label), make("button", "small danger", label), make("button", "small", "Cancel")];
  const holder = make("span", "confirming", button);
  const close = () => holder.replaceChildren(button);
  button.addEventListener("click", () => {
    // Cancel takes the first button's place, so that a double click does nothing.
    holder.replaceChildren(make("span", "hint", question), yes, no);
    no.focus();
  });
  no.addEventListener("click", () => {
    close();
    button.focus();
  });
  yes.addEventListener("click", () => {
    holder.replaceChildren(make("span", "hint", "Working…"));
    act().finally(close);
  });
  return holder;
}

/** A stretch of a bar. @param {string} name @param {number} share */
export function part(name, share) {
  const element = make("span", `part ${name}`);
  element.style.setProperty("--share", `${share * 100}%`);
  return element;
}

/**
 * Keeps an element's children in step with a list. An item keeps its element, and with it the
 * focus and the selection, for as long as its key stays.
 * @template Item
 */
export class KeyedList {
  /** @type {Map<string, {element: HTMLElement, update?: (item: Item) => void}>} */
  #shown = new Map();

  /**
   * @param {HTMLElement} parent
   * @param {(item: Item) => string} keyOf
   * @param {(item: Item) => {element: HTMLElement, update?: (item: Item) => void}} build
   */
  constructor(parent, keyOf, build) {
    this.parent = parent;
    this.keyOf = keyOf;
    this.build = build;
  }

  /** @param {Item[]} items */
  show(items) {
    const wanted = new Map(items.map((item) => [this.keyOf(item), item]));
    const changes = { added: /** @type {Item[]} */ ([]), removed: 0 };
    for (const [key, { element }] of this.#shown) {
      if (wanted.has(key)) continue;
      element.remove();
      this.#shown.delete(key);
      changes.removed += 1;
    }
    let next = this.parent.firstElementChild;
    for (const [key, item] of wanted) {
      let entry = this.#shown.get(key);
      if (!entry) {
        entry = this.build(item);
        this.#shown.set(key, entry);
        changes.added.push(item);
      }
      entry.update?.(item);
      if (entry.element === next) next = next.nextElementSibling;
      else this.parent.insertBefore(entry.element, next);
    }
    return changes;
  }
}
