// The audit trail, newest first. Its events are JSON records in the one partition of an internal topic.

import { Failure, get, poll, showIn, turns } from "./api.js";
import { badge, card, empty, h, note, render, table } from "./dom.js";
import { count, number, time } from "./format.js";
import { amend, changed } from "./route.js";

/**
 * @typedef {{unix_ms: number, node: string, kind: string, user: ?string, address: ?string, action: string,
 *   outcome: string, cause: ?string, count: number}} AuditEvent
 * @typedef {import("./main.js").Parameters} Filters
 *
 * The matching events, newest first, among the offsets `from` up to `to`. The trail begins at `start`.
 * @typedef {{events: (AuditEvent & {offset: number})[], from: number, to: number, start: number}} Span
 */

const PARTITION = { topic: "__raftline_audit", partition: 0 };
const KINDS = { All: null, Logins: "login", Refusals: "refusal", Changes: "change" };
const HEADINGS = ["Time", "Outcome", "User", "Address", "Node", "Action", "Cause", "#Count"];
const MAX_ROWS = 50;
/** The filters run in the browser, so one that matches little stops after this many requests. "Older" goes on. */
const MAX_REQUESTS = 20;

/** @type {import("./main.js").Page} */
export function auditPage(root, pageSignal) {
  const user = h("input", { type: "search", placeholder: "Filter by user", "aria-label": "Filter by user" });
  const [kinds, pager, list] = [h("div", "tools"), h("div", "tools"), h("div", "audit")];
  root.append(card("Audit trail", h("div", "tools", kinds, user, pager), list));
  user.addEventListener("input", () => amend({ user: user.value, before: null }));
  const nextView = turns(pageSignal);

  /** @param {Span} span @param {Filters} filters */
  function show({ events, from, to, start }, filters) {
    const isFiltered = Boolean(filters.kind || filters.user);
    render(
      list,
      events.length ? table(HEADINGS, events.map(row)) : empty(isFiltered ? "No event matches" : "No events"),
      isFiltered && from > start && note(`This covers ${count(to - from, "event")}. There are older ones.`),
    );
    render(
      pager,
      filters.before && h("a", { class: "button", href: changed({ before: null }) }, "Newest"),
      from > start && h("a", { class: "button", href: changed({ before: from }) }, "Older"),
    );
  }

  return {
    onParameters(filters) {
      if (document.activeElement !== user) user.value = filters.user ?? "";
      const links = Object.entries(KINDS).map(([label, kind]) => {
        const isChosen = kind === (filters.kind ?? null);
        const href = changed({ kind, before: null });
        return h("a", { class: "button", href, "aria-current": isChosen && "true" }, label);
      });
      render(kinds, links);
      render(pager);
      const signal = nextView();
      /** @type {Span | undefined} */
      let span;
      poll(signal, 2000, showIn(list, pager), async () => {
        span = await read(filters, span, signal);
        show(span, filters);
        return filters.before && "done";
      });
    },
  };
}

/**
 * Reads backwards until it has a table's worth, or reaches what is `known` already.
 * @param {Filters} filters @param {Span | undefined} known @param {AbortSignal} signal
 * @returns {Promise<Span>}
 */
async function read(filters, known, signal) {
  /** @type {Span} */
  const span = { events: [], from: 0, to: 0, start: 0 };
  let before = filters.before;
  for (let asked = 0; asked < MAX_REQUESTS && span.events.length < MAX_ROWS; asked++) {
    const cursors = { before: before && `0:${before}`, since: known && `0:${known.to}` };
    const { records, partitions } = await get("records", { ...PARTITION, ...cursors }, signal);
    const [{ bounds, from, to }] = partitions;
    if (!bounds || from === null || to === null) {
      throw new Failure("the audit trail's partition has no leader", null, 503);
    }
    const events = await Promise.all(records.reverse().map((record) => parse(record, signal)));
    span.events.push(...events.filter((event) => matches(event, filters)));
    Object.assign(span, { from, to: Math.max(span.to, to), start: bounds.start });
    if (known && from <= known.to) {
      span.events.push(...known.events);
      span.from = known.from;
      break;
    }
    if (from <= bounds.start) break;
    before = String(from);
  }
  if (span.events.length <= MAX_ROWS) return span;
  return { ...span, events: span.events.slice(0, MAX_ROWS), from: span.events[MAX_ROWS - 1].offset };
}

/**
 * A list has only the start of a long value, so such a record is fetched whole.
 * @param {import("./api.js").BriefRecord} record @param {AbortSignal} signal
 * @returns {Promise<Span["events"][number]>}
 */
async function parse({ offset, unix_ms, value }, signal) {
  const whole = value?.cut ? (await get("record", { ...PARTITION, offset }, signal)).value : value;
  const text = whole?.text ?? "";
  const unreadable = { unix_ms, node: "", kind: "", user: null, address: null, cause: null, count: 1 };
  const fallback = { ...unreadable, outcome: "unreadable", action: text };
  try {
    // Valid JSON may hold control characters, and the broker gives such a value in hexadecimal.
    return { ...fallback, ...JSON.parse(whole?.binary ? fromHex(text) : text), offset };
  } catch {
    return { ...fallback, offset };
  }
}

/** @param {string} hex */
const fromHex = (hex) =>
  new TextDecoder().decode(Uint8Array.from(hex.split(" "), (byte) => Number.parseInt(byte, 16)));

/** @param {AuditEvent} event @param {Filters} filters */
const matches = (event, { kind, user }) =>
  (!kind || event.kind === kind) && (event.user ?? "").toLowerCase().includes(user?.toLowerCase() ?? "");

/** @param {AuditEvent} event */
const row = (event) => [
  time(event.unix_ms),
  badge(event.outcome),
  event.user ?? "–",
  event.address ?? "–",
  event.node,
  event.action,
  event.cause,
  number(event.count),
];
