// Building and updating the page. A string only ever becomes a text node, so nothing that a cluster
// holds can become markup.

/** @typedef {Node | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/** @param {Child[]} children */
function nodes(children) {
  return children
    .flat()
    .filter((child) => child !== null && child !== undefined && child !== false)
    .map((child) => (child instanceof Node ? child : document.createTextNode(String(child))));
}

/**
 * @template {Element} E
 * @param {E} element @param {Attributes | string} attributes @param {Child[]} children
 */
function fill(element, attributes, children) {
  const all = typeof attributes === "string" ? { class: attributes || null } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (value !== null && value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  element.append(...nodes(children));
  return element;
}

/**
 * An element. A string in place of the attributes is its class.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Attributes | string} attributes @param {Child[]} children
 */
export function h(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Makes the children of `parent` look like `children`, changing only what differs, so that focus and
 * selection outlast a refresh. Old elements are kept, so the new ones must have no listeners.
 * @param {Element} parent @param {Child[]} children
 */
export function render(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((next, index) => {
    const old = parent.childNodes[index];
    if (!old) {
      parent.append(next);
    } else if (old.isEqualNode(next)) {
      return;
    } else if (old instanceof Element && next instanceof Element && old.tagName === next.tagName) {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) old.setAttribute(name, value);
      render(old, [...next.childNodes]);
    } else {
      old.replaceWith(next);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {string} selector */
export function find(selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return element;
}

/** @type {Record<string, string>} */
const TONES = {
  healthy: "good",
  active: "good",
  stable: "good",
  following: "good",
  mirroring: "good",
  reachable: "good",
  done: "good",
  degraded: "warn",
  "under-replicated": "warn",
  stopping: "warn",
  rebalancing: "warn",
  "catching up": "warn",
  paused: "warn",
  unavailable: "bad",
  "below-minimum": "bad",
  offline: "bad",
  fenced: "bad",
  silent: "bad",
  unreachable: "bad",
  failed: "bad",
  refused: "bad",
};

/** @param {string} state */
export const tone = (state) => TONES[state] ?? "idle";

/** @param {string} state */
export const badge = (state) => h("span", `badge ${tone(state)}`, state);

/** @param {string} title @param {Child} tools @param {Child[]} children */
export function card(title, tools, ...children) {
  return h(
    "section",
    { class: "card", "aria-label": title },
    h("header", "", h("h2", "", title), tools),
    ...children,
  );
}

/** @param {string} label @param {Child} value @param {string} [kind] */
export const stat = (label, value, kind = "") =>
  h("div", `stat ${kind}`, h("dt", "", label), h("dd", "", value));

/**
 * A heading that starts with `#` is that of a column of numbers.
 * @param {string[]} headings @param {Child[][]} rows
 */
export function table(headings, rows) {
  const kinds = headings.map((heading) => (heading.startsWith("#") ? "number" : ""));
  const head = headings.map((heading, column) => h("th", kinds[column], heading.replace("#", "")));
  const body = rows.map((row) =>
    h(
      "tr",
      "",
      row.map((cell, column) => h("td", kinds[column], cell)),
    ),
  );
  return h("div", "scroll", h("table", "", h("thead", "", h("tr", "", head)), h("tbody", "", body)));
}

/** Shows what a message has between backticks as code. @param {string} text */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", "", part) : part));

/** @param {string} text */
export const note = (text) => h("p", "note", text);

/** A note that explains why something is missing or stands still. @param {Child[]} children */
export const caution = (...children) => h("p", "caution warn", ...children);

/** @param {string} title @param {string} [help] */
export const empty = (title, help) =>
  h("div", "empty", h("strong", "", title), help && h("p", "", prose(help)));

/** @param {string} label @param {number} value @param {number} max */
export const bar = (label, value, max) =>
  h("progress", { "aria-label": label, value, max: Math.max(max, 1) });
