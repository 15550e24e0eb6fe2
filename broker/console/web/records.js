// The record browser. It pages through a topic or one of its partitions, or follows the newest records.
//
// The address has the `partition`, and at most one of `offset`, `record`, `before` and `after`.

import { get, poll, showIn, turns } from "./api.js";
import { card, caution, empty, h, note, render } from "./dom.js";
import { count, few, number } from "./format.js";
import { recordList, recordRow } from "./record.js";
import { amend, changed, link } from "./route.js";

/** @typedef {import("./api.js").Answers["records"]} Answer */
/** @typedef {import("./api.js").Bounded} Bounded */
/** @typedef {import("./main.js").Parameters} Parameters */

/** How many records a live tail keeps on the page. */
const KEPT = 200;
const NEWEST = { offset: null, record: null, before: null, after: null };

/** @param {string} topic @param {AbortSignal} pageSignal */
export function recordBrowser(topic, pageSignal) {
  const partition = h("input", { type: "number", min: 0, placeholder: "all" });
  const offset = h("input", { type: "number", min: 0, placeholder: "newest" });
  const tail = h("button", { type: "button", "aria-pressed": "false" }, "Live tail");
  const [pager, status, { list, frame }] = [h("span", "tools"), h("div", ""), recordList()];
  const form = h(
    "form",
    "tools",
    h("label", "", "Partition", partition),
    h("label", "", "Offset", offset),
    h("button", "", "Go"),
    pager,
    tail,
  );
  const element = card("Records", form, status, frame);
  const next = turns(pageSignal);
  /** What the address asks for. @type {Parameters | undefined} */
  let place;
  /** The topic that had this name at the last answer, and whether another had it before. */
  let [topicId, isReplaced] = ["", false];
  /** The last page that was read. @type {Answer | undefined} */
  let page;
  /** How many offsets the tail has passed over, if the list is that of a tail. @type {?number} */
  let skipped = null;
  const isLive = () => tail.ariaPressed === "true";
  const lacksRecord = () => Boolean(place?.record) && !list.querySelector("[aria-current]");

  /** Starts over if the topic is a new one. @param {{topic_id: string}} answer */
  function isSameTopic({ topic_id }) {
    const isSame = topicId === "" || topicId === topic_id;
    topicId = topic_id;
    if (isSame) return true;
    [isReplaced, place] = [true, { partition: place?.partition }];
    offset.value = "";
    amend(NEWEST);
    load(isLive());
    return false;
  }

  /** @param {AbortSignal} signal */
  async function read(signal) {
    const live = isLive();
    const since = live && page ? cursor(page, "to") : null;
    const answer = await get("records", { topic, ...place, since }, signal);
    if (!isSameTopic(answer)) return;
    if (since === null) list.replaceChildren();
    [page, skipped] = [answer, live ? (skipped ?? 0) + answer.skipped : null];
    const origin = { topic, topic_id: topicId };
    const rows = answer.records.map((one) =>
      recordRow(origin, one, pageSignal, one.offset === Number(place?.record)),
    );
    list.prepend(...rows.reverse());
    while (list.children.length > KEPT) list.lastChild?.remove();
    if (since === null) frame.scrollTop = 0;
    describe(answer, answer.partitions);
  }

  /**
   * Keeps what is said around a page true, while its records stay to be read.
   * @param {Answer} shown @param {AbortSignal} signal
   */
  async function watch(shown, signal) {
    const answer = await get("ends", { topic, partition: place?.partition }, signal);
    if (!isSameTopic(answer)) return;
    const hasReturned = answer.partitions.some(
      ({ bounds }, index) => bounds && !shown.partitions[index]?.bounds,
    );
    const isWanting = skipped === null && (!list.firstChild || lacksRecord());
    if (hasReturned || (isWanting && hasMoved(shown, answer.partitions))) await read(signal);
    else describe(shown, answer.partitions);
  }

  /** @param {Answer} shown @param {Bounded[]} now */
  function describe(shown, now) {
    const { older, newer } = neighbours(shown, now);
    /** @param {string} label @param {import("./route.js").Parameters | false} changes */
    const button = (label, changes) =>
      h("a", { class: "button", href: changes && changed({ ...NEWEST, ...changes }) }, label);
    const isPage = skipped === null;
    render(
      pager,
      !isLive() && [
        button("Oldest", (older || !isPage) && { offset: 0 }),
        button("Older", isPage && older && { before: cursor(shown, "from") }),
        button("Newer", isPage && newer && { after: cursor(shown, "to") }),
        button("Newest", (newer || !isPage) && {}),
      ],
    );
    render(
      status,
      isReplaced &&
        caution("This topic was deleted and created again. These are the records of the new one."),
      lacksRecord() && whyMissing(Number(place?.record), now[0]),
      holdups(now),
      place?.partition === undefined &&
        now.length < shown.total_partitions &&
        note(
          `From the first ${now.length} of ${count(shown.total_partitions, "partition")}. Name a partition to see any other.`,
        ),
      Boolean(skipped) && note(`Skipped ${count(skipped ?? 0, "offset")} to keep up.`),
      !list.firstChild && now.some(({ bounds }) => bounds) && whyEmpty(isLive(), older || newer),
    );
  }

  /** @param {boolean} live */
  function load(live) {
    const signal = next();
    [page, skipped, tail.ariaPressed] = [undefined, null, String(live)];
    element.ariaBusy = "true";
    const fail = (/** @type {import("./api.js").Failure} */ failure) => {
      if (!page || (failure.isRefusal && !failure.endsLogin)) {
        page = undefined;
        list.replaceChildren();
      }
      element.ariaBusy = null;
      showIn(status, pager)(failure);
    };
    poll(signal, live ? 500 : 2000, fail, async () => {
      await (page && !isLive() ? watch(page, signal) : read(signal));
      if (!signal.aborted) element.ariaBusy = null;
    });
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const target = changed({
      ...NEWEST,
      partition: partition.value || (offset.value && 0),
      offset: offset.value,
    });
    if (target === location.hash) load(false);
    location.hash = target;
  });
  // Newest also works where it changes nothing in the address.
  pager.addEventListener("click", ({ target }) => {
    if (target instanceof HTMLAnchorElement && target.href && target.hash === location.hash) load(false);
  });
  tail.addEventListener("click", () => {
    if (isLive()) {
      // What is on the page stays, to be read.
      tail.ariaPressed = "false";
      return;
    }
    place = { partition: place?.partition };
    offset.value = "";
    load(true);
    amend(NEWEST);
  });

  return {
    element,
    /** @param {Parameters} parameters */
    show({ partition: chosen, offset: first, record, before, after }) {
      const wanted = { partition: chosen ?? (record && "0"), offset: first, record, before, after };
      element.hidden = false;
      if (place && link("", place) === link("", wanted)) return;
      [place, isReplaced] = [wanted, false];
      [partition.value, offset.value] = [wanted.partition ?? "", first ?? ""];
      load(false);
    },
    hide() {
      next();
      list.replaceChildren();
      [place, element.hidden] = [undefined, true];
    },
  };
}

/** @param {Answer} page @param {"from" | "to"} side */
function cursor({ partitions }, side) {
  const known = partitions.filter((one) => one[side] !== null);
  return known.map((one) => `${one.partition}:${one[side]}`).join(",");
}

/** Whether there are offsets on either side of a page. @param {Answer} page @param {Bounded[]} now */
function neighbours({ partitions }, now) {
  const sides = partitions.map(({ from, to }, index) => ({ from, to, bounds: now[index]?.bounds }));
  return {
    older: sides.some(({ from, bounds }) => bounds && from !== null && from > bounds.start),
    newer: sides.some(({ to, bounds }) => bounds && to !== null && to < bounds.stable),
  };
}

/** @param {Answer} page @param {Bounded[]} now */
const hasMoved = ({ partitions }, now) =>
  now.some(({ bounds }, index) => bounds && bounds.stable !== partitions[index]?.bounds?.stable);

/** What keeps records from being read. @param {Bounded[]} partitions */
function holdups(partitions) {
  const offline = partitions.filter(({ bounds }) => !bounds).map(({ partition }) => partition);
  const held = partitions.flatMap(({ partition, bounds }) =>
    bounds && bounds.stable < bounds.end
      ? [
          `${partition} at offset ${number(bounds.stable)} (${count(bounds.end - bounds.stable, "offset")} from the end)`,
        ]
      : [],
  );
  return [
    offline.length > 0 && caution(`No leader answers for partition ${few(offline)}.`),
    held.length > 0 &&
      caution(
        `An open transaction holds partition ${few(held)}. Later records appear when it ends. `,
        h("a", { href: link("groups") }, "See the open transactions"),
      ),
  ];
}

/** @param {boolean} isLive @param {boolean} hasNeighbours */
function whyEmpty(isLive, hasNeighbours) {
  if (isLive) return empty("Waiting for records");
  return hasNeighbours
    ? empty("No committed records on this page", "Older or Newer goes on from here.")
    : empty("No records");
}

/** @param {number} offset @param {Bounded} partition */
function whyMissing(offset, { bounds }) {
  if (!bounds) return null;
  /** @type {[boolean, string][]} */
  const causes = [
    [offset < bounds.start, `it has been deleted, and the partition now starts at ${number(bounds.start)}`],
    [offset >= bounds.end, `the partition ends at ${number(bounds.end)}`],
    [offset >= bounds.stable, "it cannot be read until an open transaction ends"],
    [true, "it was removed by compaction, or aborted, or is the marker of a transaction"],
  ];
  return caution(`There is no record at offset ${number(offset)}: ${causes.find(([holds]) => holds)?.[1]}.`);
}
