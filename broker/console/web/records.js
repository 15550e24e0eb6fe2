// The record browser. It shows a topic's newest records and follows them, or pages through one partition.

import { get, poll, showIn, turns } from "./api.js";
import { card, empty, h, note, render } from "./dom.js";
import { count, number, size, time } from "./format.js";
import { changed } from "./route.js";

/** @typedef {import("./api.js").StoredRecord} StoredRecord */
/** @typedef {import("./api.js").Answers["records"]} Answer */

/** How many records a live tail keeps on the page. */
const KEPT = 200;

/** @param {string} topic @param {AbortSignal} pageSignal */
export function recordBrowser(topic, pageSignal) {
  const partition = h("input", { type: "number", min: 0, placeholder: "all" });
  const offset = h("input", { type: "number", min: 0, placeholder: "newest" });
  const tail = h("button", { type: "button", "aria-pressed": "false" }, "Live tail");
  const [pager, status, list] = [h("span", "tools"), h("div", ""), h("ol", "records")];
  const form = h(
    "form",
    "tools",
    h("label", "", "Partition", partition),
    h("label", "", "Offset", offset),
    h("button", "", "Go"),
    pager,
    tail,
  );
  const heading = h(
    "div",
    { class: "record heading", "aria-hidden": "true" },
    ["Time", "Partition", "Offset", "Key", "Value"].map((text) => h("span", "", text)),
  );
  const next = turns(pageSignal);
  /** @type {{partition?: string, offset?: string} | undefined} */
  let place;

  /** @param {boolean} live */
  function load(live) {
    const signal = next();
    let [cursor, skipped, isFirst] = ["", 0, true];
    tail.ariaPressed = String(live);
    const fail = (/** @type {import("./api.js").Failure} */ failure) => {
      if (isFirst) list.replaceChildren();
      showIn(status)(failure);
    };
    poll(signal, 500, fail, async () => {
      const answer = await get("records", { topic, ...place, cursor }, signal);
      if (isFirst) list.replaceChildren();
      else skipped += answer.skipped;
      [cursor, isFirst] = [answer.cursor, false];
      list.prepend(...answer.records.map(row).reverse());
      while (list.children.length > KEPT) list.lastChild?.remove();
      render(pager, place?.partition !== undefined && !live && pages(answer));
      render(
        status,
        remarks(answer, place?.partition === undefined, skipped),
        !list.firstChild && empty(live ? "Waiting for records" : "No records here"),
      );
      return live || "done";
    });
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const target = changed({ partition: partition.value || (offset.value && 0), offset: offset.value });
    if (target === location.hash) load(false);
    location.hash = target;
  });
  tail.addEventListener("click", () => {
    if (tail.ariaPressed === "true") {
      // What is on the page stays, to be read.
      next();
      tail.ariaPressed = "false";
      return;
    }
    place = { partition: place?.partition };
    offset.value = "";
    load(true);
    location.replace(changed({ offset: null }));
  });

  return {
    element: card("Records", form, h("div", "scroll tall", heading, list), status),
    /** @param {import("./main.js").Parameters} wanted */
    show(wanted) {
      if (place && place.partition === wanted.partition && place.offset === wanted.offset) return;
      place = { partition: wanted.partition, offset: wanted.offset };
      [partition.value, offset.value] = [wanted.partition ?? "", wanted.offset ?? ""];
      load(false);
    },
  };
}

/** @param {Answer} answer */
function pages({ records, partitions: [{ start, end }], page }) {
  if (start === null || end === null) return [];
  const [first, after] = [records[0]?.offset ?? end, (records.at(-1)?.offset ?? end) + 1];
  /** @param {string} label @param {number} offset @param {boolean} exists */
  const button = (label, offset, exists) =>
    h("a", { class: "button", href: exists && changed({ offset }) }, label);
  return [
    button("Oldest", start, first > start),
    button("Older", Math.max(start, first - page), first > start),
    button("Newer", after, after < end),
  ];
}

/** @param {Answer} answer @param {boolean} ofAll @param {number} skipped */
function remarks({ partitions, total_partitions }, ofAll, skipped) {
  const missing = partitions.filter(({ end }) => end === null).map(({ partition }) => partition);
  return [
    ofAll &&
      partitions.length < total_partitions &&
      note(
        `From the first ${partitions.length} of ${count(total_partitions, "partition")}. Name a partition to see any other.`,
      ),
    missing.length > 0 && note(`No leader answers for partition ${missing.join(", ")}.`),
    skipped > 0 && note(`Skipped ${count(skipped, "record")} to keep up.`),
  ];
}

/** @param {?import("./api.js").Content} content */
function brief(content) {
  if (!content?.bytes) return h("span", "muted", content ? "empty" : "null");
  return h("span", content.binary ? "binary" : "", content.text.slice(0, 300));
}

/** @param {string} label @param {?import("./api.js").Content} content */
function whole(label, content) {
  const facts = content
    ? `${size(content.bytes)}${content.binary ? ", in hexadecimal" : ""}${content.cut ? ", of which this is the start" : ""}`
    : "null";
  return [
    h("dt", "", label, h("small", "", facts)),
    content?.text ? h("dd", "", h("pre", "", content.text)) : null,
  ];
}

/** @param {StoredRecord} record */
function row({ unix_ms, partition, offset, key, value, headers, header_count }) {
  const cells = [time(unix_ms), partition, number(offset)].map((text) => h("span", "muted", text));
  const details = h("details", "", h("summary", "record", cells, brief(key), brief(value)));
  const fill = () => {
    const parts = [
      ...whole("Key", key),
      ...whole("Value", value),
      ...headers.flatMap(({ name, value }) => whole(`Header ${name}`, value)),
    ];
    details.append(
      h(
        "dl",
        "",
        parts,
        header_count > headers.length && note(`And ${count(header_count - headers.length, "more header")}.`),
      ),
    );
  };
  details.addEventListener("toggle", fill, { once: true });
  return h("li", "", details);
}
