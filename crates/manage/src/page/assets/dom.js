// Makes elements. Every string becomes a text node here, and never markup.

/** All that has no glyph, but for the one mark that makes a symbol an emoji. */
const UNSEEN = /(?![\n\t]|(?<=\p{Extended_Pictographic})\uFE0F)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{DI}]/gu;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  fill(node, ...children);
  return node;
}

/**
 * @param {HTMLElement} node
 * @param {Child[]} children
 */
export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children) {
    if (child) node.append(typeof child === "string" ? visible(child) : child);
  }
}

/**
 * Leaves an equal text alone, and so a selection in it.
 * @param {HTMLElement} node
 * @param {string} text
 */
export function write(node, text) {
  const shown = visible(text);
  if (node.textContent !== shown) node.textContent = shown;
}

/**
 * A sentence of ours, in which commands stand between backticks.
 * @param {string} text
 * @returns {Child[]}
 */
export function withCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/**
 * @param {string} label
 * @param {[value: string, words: string][]} options
 * @param {(value: string) => void} choose
 */
export function select(label, options, choose) {
  const items = options.map(([value, words]) => h("option", { value }, words));
  const node = h("select", { "aria-label": label }, ...items);
  node.onchange = () => choose(node.value);
  return node;
}

/**
 * @param {string[]} headings
 * @param {HTMLElement} body
 * @param {string} kind
 */
export function table(headings, body, kind) {
  const head = h("tr", {}, ...headings.map((words) => h("th", { scope: "col" }, words)));
  return h("table", { class: kind }, h("thead", {}, head), body);
}

/**
 * Keeps one part in `node` for each item.
 * @template T
 * @param {HTMLElement} node
 * @param {(item: T) => string} keyOf
 * @param {(item: T) => Part<T>} make
 * @param {boolean} keepsOrder New items go last, so that none moves under the pointer.
 * @returns {Part<T[]>}
 */
export function keyed(node, keyOf, make, keepsOrder = false) {
  /** @type {Map<string, Part<T>>} */
  const parts = new Map();
  node.tabIndex = -1;
  /** @param {T[]} items */
  const show = (items) => {
    const focused = node.contains(document.activeElement) ? document.activeElement : null;
    const keys = new Set(items.map(keyOf));
    for (const [key, part] of parts) {
      if (!keys.has(key) && parts.delete(key)) part.node.remove();
    }
    let next = node.firstChild;
    for (const item of items) {
      const part = parts.get(keyOf(item)) ?? make(item);
      parts.set(keyOf(item), part);
      part.show(item);
      if (keepsOrder) {
        if (!part.node.parentNode) node.append(part.node);
      } else if (part.node === next) {
        next = next.nextSibling;
      } else {
        node.insertBefore(part.node, next);
      }
    }
    // Never to a neighbour's button, which the next key would press.
    if (focused instanceof HTMLElement && focused !== document.activeElement) {
      (focused.isConnected ? focused : node).focus({ preventScroll: true });
    }
  };
  return { node, show };
}

/**
 * Spells out what would be invisible, or would reorder the text around it. An escape such as `\r` would
 * pass for source text.
 * @param {string} text
 */
function visible(text) {
  return text.replace(UNSEEN, (found) => {
    const number = found.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
    return found === "\r" ? "⟨CR⟩" : `⟨U+${number}⟩`;
  });
}
