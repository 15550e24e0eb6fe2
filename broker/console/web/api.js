// The broker's JSON, and asking for it again and again.

import { empty, render } from "./dom.js";
import { capital } from "./format.js";
import { query } from "./route.js";

/**
 * @typedef {{metadata_lag: number, log_bytes: number, available_bytes: number, total_bytes: number}} Vitals
 * @typedef {{id: number, state: string, reason: string, ailment: ?string, address: string, rack: ?string,
 *   draining: boolean, replicas: number, leaders: number, vitals: ?Vitals}} Broker
 * @typedef {{id: ?string, offset: number, unix_ms: number, controller: ?number, epoch: number, topics: number,
 *   partitions: number, offline: number, below_minimum: number, under_replicated: number, moving: number,
 *   brokers: Broker[]}} Cluster
 * @typedef {{id: number, address: string, votes: boolean, lag: ?number, silent_ms: ?number}} Controller
 * @typedef {{broker: number, version: string, applied_offset: number, verdict: string, meaning: string,
 *   problems: {what: string, advice: string}[], controllers: Controller[], cluster: Cluster, level: number,
 *   nodes: {name: string, release: ?string, level: ?number}[]}} Overview
 * @typedef {{records: number, produced: number, fetched: number}} Rates
 * @typedef {{health: string, replicas: [number, string][]}} Layout
 * @typedef {{cluster: Cluster, layouts: Layout[], topics: [string, number][], partitions: number[]}} Placement
 * @typedef {{text: string, binary: boolean, bytes: number, cut: boolean}} Content
 * @typedef {{partition: number, offset: number, unix_ms: number, key: ?Content, value: ?Content,
 *   headers: {name: string, value: ?Content}[], header_count: number}} StoredRecord
 * @typedef {{name: string, value: string, source: string}} Setting
 * @typedef {{partition: number, start: ?number, end: ?number}} Bounds
 * @typedef {{offset: number, unix_ms: number, cause: string, kind: string, count: number, examples: string[]}} Change
 *
 * @typedef {object} Answers
 * @property {Overview} overview
 * @property {{seconds: Rates[], brokers: Record<string, Rates>, silent: number[]}} traffic
 * @property {Placement} map
 * @property {{settings: Setting[]}} settings
 * @property {{total: number, topics: {name: string, health: string, partitions: number, replicas: number,
 *   offline: number, under_replicated: number}[]}} topics
 * @property {{health: string, total: number, page: number, replicas: number,
 *   settings: Setting[],
 *   partitions: (Bounds & {health: string, leader: ?number, replicas: number[], isr: number[]})[]}} topic
 * @property {{records: StoredRecord[], partitions: Bounds[], total_partitions: number, page: number,
 *   cursor: string, skipped: number}} records
 * @property {{total: number, silent: number[], uncoordinated: boolean, groups: {name: string, state: string,
 *   type: string, members: number, lag: number, unknown_partitions: number, topics: string[]}[]}} groups
 * @property {{state: string, type: string, coordinator: number, generation: number, assignor: string, lag: number,
 *   total_members: number, members: {id: string, type: string, instance: string, client: string, host: string}[],
 *   total_partitions: number, partitions: {topic: string, partition: number, member: string, committed: ?number,
 *   end: ?number, lag: ?number}[]}} group
 * @property {{total: number, transactions: {id: string, state: string, age_ms: number, timeout_ms: number,
 *   coordinator: number}[]}} transactions
 * @property {{has_older: boolean, changes: Change[]}} log
 * @property {{state: string, findings: string[], advice: string[], notes: string[], unix_ms: number,
 *   steps: {offset: number, unix_ms: number, text: string, cause: string}[]}} why
 */

/** Longer than a broker takes to give up, so only one that is frozen or cut off gets this far. */
const PATIENCE_MS = 15_000;

export class Failure extends Error {
  /** @param {string} message @param {?string} help @param {boolean} answered Whether the broker itself said this. */
  constructor(message, help, answered) {
    super(message);
    this.help = help;
    this.answered = answered;
  }
}

/**
 * @template {keyof Answers} N
 * @param {N} name @param {import("./route.js").Parameters} parameters @param {AbortSignal} signal
 * @returns {Promise<Answers[N]>}
 */
export async function get(name, parameters, signal) {
  const either = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);
  const answer = await fetch(`api/${name}${query(parameters)}`, { signal: either })
    .then(async (response) => ({ ok: response.ok, body: await response.json() }))
    .catch(() => null);
  signal.throwIfAborted();
  if (!answer) throw new Failure("this broker does not answer", null, false);
  if (!answer.ok) throw new Failure(answer.body.error, answer.body.help, true);
  return answer.body;
}

/**
 * Runs `work` until `signal` aborts, or `work` returns "done". Nothing is asked while the tab is hidden.
 * @param {AbortSignal} signal @param {number} pauseMs
 * @param {(failure: Failure) => void} fail @param {() => Promise<unknown>} work
 */
export async function poll(signal, pauseMs, fail, work) {
  while (!signal.aborted) {
    try {
      if ((await work()) === "done") return;
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Failure)) throw error;
      fail(error);
    }
    await new Promise((resume) => setTimeout(resume, pauseMs));
    if (document.hidden)
      await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
  }
}

/**
 * Shows a failure in `element`. If the broker is gone, the last answer stays: the banner says that it is old.
 * @param {Element} element
 */
export function showIn(element) {
  return (/** @type {Failure} */ failure) => {
    if (failure.answered || !element.firstChild) {
      render(element, empty(capital(failure.message), capital(failure.help ?? "")));
    }
  };
}

/** Runs one piece of work at a time: each signal that it gives aborts the one before. @param {AbortSignal} [parent] */
export function turns(parent) {
  let last = new AbortController();
  return () => {
    last.abort();
    last = new AbortController();
    return parent ? AbortSignal.any([parent, last.signal]) : last.signal;
  };
}
