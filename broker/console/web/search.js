// The search of a topic: its form, its progress and its matches. The conditions are in the address.

import { Failure, search, turns } from "./api.js";
import { bar, card, empty, h, note, prose, render } from "./dom.js";
import { capital, count, number, size } from "./format.js";
import { parseMoment } from "./moment.js";
import { recordList, recordRow } from "./record.js";
import { link, query } from "./route.js";

/** @typedef {import("./main.js").Parameters} Parameters */
/**
 * One search, over all its pauses. A moment like `10m` is fixed in its `conditions` when it begins.
 * @typedef {{address: string, conditions: import("./route.js").Parameters, matches: number,
 *   last: ?import("./api.js").SearchStep}} Run
 * @typedef {"searching" | "stopped" | "paused" | "done" | Failure} State
 */

/** How many matches stay on the page. */
const KEPT = 1000;

/** @param {string} topic @param {AbortSignal} pageSignal */
export function searchPanel(topic, pageSignal) {
  /** @param {string} placeholder */
  const field = (placeholder) => h("input", { type: "text", placeholder, spellcheck: "false" });
  const fields = {
    key: field("whole key"),
    text: field("in the key or the value"),
    header: field("name=value"),
    partitions: field("all"),
    from: field("42, 10m or a time"),
    until: field("now"),
  };
  const isPattern = h("input", { type: "checkbox" });
  const labels = Object.entries(fields).map(([name, input]) =>
    h("label", `by-${name}`, capital(name), input),
  );
  labels.splice(2, 0, h("label", "tick", isPattern, "Pattern"));
  const form = h("form", "conditions", labels, h("button", "", "Search"));
  const [toggle, status, problem] = [
    h("button", { type: "button" }),
    h("span", { class: "tools", role: "status" }),
    h("div", ""),
  ];
  const { list, frame } = recordList();
  const close = h("a", { class: "button", href: link("topic", { name: topic }) }, "Close");
  const results = h("div", { hidden: true }, h("div", "searched", status, toggle, close), problem, frame);
  const next = turns(pageSignal);
  /** @type {Run | undefined} */
  let run;
  /** @type {State} */
  let state = "done";

  /** @param {State} now */
  function enter(now) {
    state = now;
    const [progress, matches] = [run?.last?.progress, run?.matches ?? 0];
    const failure = now instanceof Failure ? now : null;
    render(
      status,
      h("strong", "", now instanceof Failure ? "Failed" : capital(now)),
      progress && [
        bar("Searched", now === "done" ? 1 : progress.searched, now === "done" ? 1 : progress.total),
        `${number(matches)} ${matches === 1 ? "match" : "matches"} in ${number(progress.searched)} of ${count(progress.total, "offset")} (${size(progress.bytes)})`,
      ],
    );
    render(toggle, now === "searching" ? "Stop" : "Continue");
    toggle.hidden = now === "done" || Boolean(failure?.isRefusal);
    render(
      problem,
      failure &&
        h("p", "caution bad", prose([failure.message, failure.help ?? []].flat().map(capital).join(". "))),
      omissions(progress).map((text) => h("p", "caution", text)),
      matches > KEPT && note(`These are the last ${number(KEPT)} matches.`),
      now === "done" && matches === 0 && empty("No record matches"),
    );
  }

  /** @param {Run} own */
  async function proceed(own) {
    const signal = next();
    enter("searching");
    try {
      await search(own.conditions, own.last?.resume ?? "", signal, (step) => {
        const origin = { topic, topic_id: step.topic_id };
        list.append(...step.records.map((record) => recordRow(origin, record, pageSignal)));
        while (list.children.length > KEPT) list.firstChild?.remove();
        own.matches += step.records.length;
        // Until a search has found its partitions, its steps say nothing.
        if (step.progress) own.last = step;
        enter("searching");
      });
      enter(own.last?.done ? "done" : "paused");
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Failure)) throw error;
      enter(error);
    }
  }

  /** @param {Parameters} wanted */
  function begin(wanted) {
    next();
    list.replaceChildren();
    run = undefined;
    try {
      const { from = "", until = "", ...rest } = wanted;
      const [start, end] = [parseMoment(from), parseMoment(until)];
      const moments = {
        from_offset: start.offset,
        from_unix_ms: start.unixMs,
        until_offset: end.offset,
        until_unix_ms: end.unixMs,
      };
      run = { address: query(wanted), conditions: { topic, ...rest, ...moments }, matches: 0, last: null };
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      return enter(new Failure(error.message, null, 400));
    }
    proceed(run);
  }

  function stop() {
    next();
    if (state === "searching") enter(run?.last?.done ? "done" : "stopped");
  }

  toggle.addEventListener("click", () => (state === "searching" ? stop() : run && proceed(run)));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const { text, ...rest } = Object.fromEntries(
      Object.entries(fields).map(([name, input]) => [name, input.value]),
    );
    const wanted = conditionsIn({ ...rest, [isPattern.checked ? "pattern" : "text"]: text });
    if (!query(wanted)) return fields.key.focus();
    const target = link("topic", { name: topic, ...wanted });
    run = undefined;
    if (target === location.hash) begin(wanted);
    location.hash = target;
  });

  /** The conditions of the last address. */
  let addressed = "";
  return {
    element: card("Search", null, form, results),
    /**
     * Returns whether the address asks for a search. The last one is kept meanwhile, for Back from one of its matches.
     * @param {Parameters} parameters
     */
    show(parameters) {
      const wanted = conditionsIn(parameters);
      const [before, address] = [addressed, query(wanted)];
      [addressed, results.hidden] = [address, !address];
      if (!address) {
        stop();
      } else if (address !== before || !run) {
        for (const [name, input] of Object.entries(fields)) input.value = wanted[name] ?? "";
        fields.text.value = wanted.pattern || (wanted.text ?? "");
        isPattern.checked = Boolean(wanted.pattern);
        if (run?.address !== address) begin(wanted);
      }
      return Boolean(address);
    },
  };
}

/** What a search has not looked at. @param {?import("./api.js").SearchProgress} [progress] */
function omissions(progress) {
  const { held = 0, deleted = 0, waiting = 0 } = progress ?? {};
  return [
    held ? `Not searched: ${count(held, "offset")} from an open transaction on.` : [],
    deleted ? `Not searched: ${count(deleted, "offset")} deleted during the search.` : [],
    waiting ? `Not searched yet: ${count(waiting, "partition")} with no leader that answers.` : [],
  ].flat();
}

/** @param {Parameters} parameters @returns {Parameters} */
const conditionsIn = ({ key, text, pattern, header, partitions, from, until }) => ({
  key,
  text,
  pattern,
  header,
  partitions,
  from,
  until,
});
