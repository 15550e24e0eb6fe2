// A list of records. Each is a row with its own address, and opens to show all of the record.

import { get, poll, showIn, turns } from "./api.js";
import { h, note } from "./dom.js";
import { count, number, size, time } from "./format.js";
import { indented } from "./indent.js";
import { link, query } from "./route.js";

/** @typedef {import("./api.js").Content} Content */
/**
 * With the id, a record is never taken for one of a newer topic of that name.
 * @typedef {{topic: string, topic_id: string}} Origin
 */
/** @typedef {Origin & {partition: number, offset: number}} Place */

/** The list, and the frame with its heading. */
export function recordList() {
  const list = h("ol", "records");
  const heading = h(
    "div",
    { class: "record heading", "aria-hidden": "true" },
    ["Time", "Partition", "Offset", "Key", "Value"].map((text) => h("span", "", text)),
  );
  return { list, frame: h("div", "scroll tall listing", heading, list) };
}

/**
 * A row that is marked is open.
 * @param {Origin} origin @param {import("./api.js").BriefRecord} record @param {AbortSignal} signal
 */
export function recordRow(origin, { unix_ms, partition, offset, key, value }, signal, isMarked = false) {
  const href = link("topic", { name: origin.topic, partition, record: offset });
  const summary = h(
    "summary",
    "record",
    h("span", "muted", time(unix_ms)),
    h("span", "muted", partition),
    h("span", "", h("a", { href, title: "The address of this record" }, number(offset))),
    brief(key),
    brief(value),
  );
  const body = h("div", "");
  const [details, next] = [h("details", { open: isMarked }, summary, body), turns(signal)];
  details.addEventListener("toggle", () => {
    const [place, turn] = [{ ...origin, partition, offset }, next()];
    // A closed row keeps nothing, since a record may have megabytes.
    body.replaceChildren();
    if (!details.open) return;
    poll(turn, 2000, showIn(body), async () => {
      if (details.isConnected) body.replaceChildren(whole(place, await get("record", place, turn)));
      return "done";
    });
  });
  return h("li", { "aria-current": isMarked && "true" }, details);
}

/** @param {?Content} content */
function brief(content) {
  if (!content?.bytes) return h("span", "muted", content ? "empty" : "null");
  return h("span", content.binary ? "binary" : "", content.text);
}

/** @param {Place} place @param {import("./api.js").Answers["record"]} record */
function whole(place, { key, value, headers, header_count }) {
  const more = header_count - headers.length;
  return h(
    "dl",
    "",
    part(place, "key", "Key", key),
    part(place, "value", "Value", value),
    headers.flatMap(({ name, value }, index) => part(place, `header-${index}`, `Header ${name}`, value)),
    more > 0 && note(`And ${count(more, "more header")}, which the command line shows.`),
  );
}

/** @param {Place} place @param {string} name @param {string} label @param {?Content} content */
function part(place, name, label, content) {
  if (!content?.bytes) return [h("dt", "", label, h("small", "", content ? "empty" : "null"))];
  const { text, bytes, binary, cut } = content;
  const facts = `${size(bytes)}${binary ? ", in hexadecimal" : ""}${cut ? ", of which this is the start" : ""}`;
  const json = binary || cut ? null : indented(text);
  const shown = h("pre", { tabindex: 0, role: "group", "aria-label": label }, json ?? text);
  const raw = json !== null && h("input", { type: "checkbox" });
  if (raw) raw.addEventListener("change", () => shown.replaceChildren(raw.checked ? text : json));
  const file = { href: `api/download${query({ ...place, part: name })}`, download: true };
  return [
    h(
      "dt",
      "",
      label,
      h("small", "", facts),
      h("a", { ...file, "aria-label": `Download ${label}` }, "Download"),
      raw && h("label", "", raw, "As stored"),
    ),
    h("dd", "", shown),
  ];
}
