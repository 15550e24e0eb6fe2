// The metadata timeline: each change with its cause, and the cluster as it was just after any of them.

import { get, poll, showIn, turns } from "./api.js";
import { card, empty, h, render, svg } from "./dom.js";
import { capital, count, number, time } from "./format.js";
import { PartitionMap, totals } from "./map.js";
import { amend, changed, current } from "./route.js";

/** @typedef {import("./api.js").Change} Change */

/** @type {import("./main.js").Page} */
export function timelinePage(root, pageSignal) {
  const slider = h("input", { type: "range", min: 0, max: 0, "aria-label": "Moment" });
  const now = h("a", "button", "Now");
  const [moment, strip, pager, list] = [
    h("div", "headline"),
    h("div", "strip"),
    h("div", "tools"),
    h("div", "scroll tall"),
  ];
  const map = new PartitionMap(pageSignal);
  root.append(
    h(
      "section",
      { class: "card moment", "aria-label": "Moment" },
      moment,
      h("div", "scrubber", strip, slider, now),
    ),
    h("div", "split reverse", card("Changes", pager, list), map.element),
  );

  /**
   * The page of changes, newest first, and the offsets that it is known to cover.
   * @type {(import("./api.js").Answers["log"] & {first: number, last: number}) | undefined}
   */
  let log;
  /** The offsets that the slider stops at, oldest first. @type {number[]} */
  let stops = [];
  let applied = 0;
  const [nextLog, nextMap] = [turns(pageSignal), turns(pageSignal)];

  function showChanges() {
    if (!log) return;
    const { changes, has_older, has_newer, first, last } = log;
    const { at } = current().parameters;
    const wanted = at ? Number(at) : last;
    if ((has_older && wanted < first) || (has_newer && wanted > last))
      return amend({ from: null, until: at });
    const position = wanted > last ? -1 : stops.findLastIndex((offset) => offset <= wanted);
    const chosen = stops[position];
    [slider.max, slider.value] = [String(stops.length - 1), String(position)];
    const cause = changes.find(({ offset }) => offset === chosen)?.cause;
    slider.ariaValueText = cause ? `offset ${chosen}: ${cause}` : null;
    render(strip, marks(changes, stops, chosen));
    const entries = changes.map((change) => entry(change, change.offset === chosen));
    render(list, entries.length ? h("ol", "changes", entries) : empty("No changes here"));
    render(
      pager,
      has_older &&
        h("a", { class: "button", href: changed({ from: null, until: first - 1, at: first - 1 }) }, "Older"),
      has_newer &&
        h("a", { class: "button", href: changed({ from: last + 1, until: null, at: last + 1 }) }, "Newer"),
    );
    reveal();
  }

  /** @param {import("./main.js").Parameters} parameters */
  function followLog({ from, until }) {
    const signal = nextLog();
    log = undefined;
    let read = -1;
    poll(signal, 500, showIn(list, pager, strip), async () => {
      if (read >= applied) return;
      const asked = applied;
      const answer = await get("log", { from, until }, signal);
      stops = [...new Set(answer.changes.map(({ offset }) => offset))].reverse();
      const newest = stops.at(-1) ?? 0;
      read = Math.max(asked, newest);
      const last = answer.has_newer ? Number((!from && until) || newest) : read;
      log = { ...answer, first: Number(from ?? stops[0] ?? 0), last };
      showChanges();
      return answer.has_newer && "done";
    });
  }

  /** @param {string | undefined} at */
  function followMap(at) {
    const signal = nextMap();
    let drawn = -1;
    map.element.ariaBusy = "true";
    poll(signal, 500, showIn(map.notice, moment), async () => {
      if (drawn >= applied) return;
      const placement = await get("map", { at }, signal);
      const { offset, unix_ms, controller, epoch } = placement.cluster;
      const facts = `Offset ${number(offset)}${controller === null ? "" : ` · controller ${controller} in epoch ${epoch}`}`;
      render(
        moment,
        h(
          "div",
          "",
          h("h1", "", at ? `The cluster at ${time(unix_ms)}` : "The cluster now"),
          h("p", "", facts),
        ),
        totals(placement.cluster),
      );
      map.element.ariaBusy = null;
      map.show(placement);
      drawn = offset;
      return at && "done";
    });
  }

  /** Scrolls the list, and not the page, to the chosen change. */
  function reveal() {
    const chosen = list.querySelector("[aria-current]")?.getBoundingClientRect();
    const frame = list.getBoundingClientRect();
    if (current().parameters.at && chosen && (chosen.top < frame.top || chosen.bottom > frame.bottom)) {
      list.scrollTop += chosen.top - frame.top - frame.height / 3;
    }
  }

  slider.addEventListener("input", () => amend({ at: stops[slider.valueAsNumber] }));
  /** @type {import("./main.js").Parameters | undefined} */
  let before;
  return {
    onOverview(overview) {
      applied = overview?.applied_offset ?? applied;
    },
    onParameters(parameters) {
      if (!before || before.until !== parameters.until || before.from !== parameters.from)
        followLog(parameters);
      if (!before || before.at !== parameters.at) followMap(parameters.at);
      before = parameters;
      now.href = changed({ at: null, from: null, until: null });
      map.filterBy(parameters);
      showChanges();
    },
  };
}

/** A mark for each stop, as high as its changes are many. @param {Change[]} changes @param {number[]} stops @param {number} chosen */
function marks(changes, stops, chosen) {
  const lines = stops.map((stop, position) => {
    const own = changes.filter(({ offset }) => offset === stop);
    const height = Math.min(36, 8 + 3 * Math.log2(own.reduce((sum, change) => sum + change.count, 0)));
    const x = `${(100 * position) / Math.max(1, stops.length - 1)}%`;
    const kind = own.find(({ kind }) => kind !== "partition")?.kind ?? "partition";
    return svg("line", {
      class: `${kind}${stop > chosen ? " later" : ""}`,
      x1: x,
      x2: x,
      y1: 40,
      y2: 40 - height,
    });
  });
  return svg("svg", { "aria-hidden": "true" }, lines);
}

/** @param {Change} change @param {boolean} isChosen */
function entry({ offset, unix_ms, cause, kind, count: events, examples }, isChosen) {
  const details = examples.map((text) => h("span", "", text));
  const link = h(
    "a",
    { href: changed({ at: offset }), class: kind, "aria-current": isChosen && "true" },
    h("small", "", `${time(unix_ms)} · offset ${offset} · ${count(events, "change")}`),
    h("strong", "", capital(cause)),
    isChosen && details,
    isChosen && events > examples.length && h("span", "", `and ${number(events - examples.length)} more`),
  );
  return h("li", "", link);
}
