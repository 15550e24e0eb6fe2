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
 * @typedef {{broker: number, version: string, user: ?string, has_token: boolean, sees_audit: boolean,
 *   sees_cluster: boolean}} Session
 * @typedef {{url: string, bytes: ?number, points: number, newest_age_ms: ?number, oldest_unix_ms: ?number,
 *   overdue: boolean}} Store
 * @typedef {{applied_offset: number, verdict: string, meaning: string, store: ?Store,
 *   problems: {what: string, advice: string}[], controllers: Controller[], cluster: Cluster, level: number,
 *   nodes: {name: string, release: ?string, level: ?number}[]}} Overview
 * @typedef {{records: number, produced: number, fetched: number}} Rates
 * @typedef {{health: string, replicas: [number, string][]}} Layout
 * @typedef {{cluster: Cluster, layouts: Layout[], topics: [string, number][], partitions: number[],
 *   is_full: boolean}} Placement
 * @typedef {{text: string, binary: boolean, bytes: number, cut: boolean}} Content
 * @typedef {{partition: number, offset: number, unix_ms: number, key: ?Content, value: ?Content}} BriefRecord
 * @typedef {{name: string, value: string, source: string}} Setting
 * @typedef {{partition: number, bounds: ?{start: number, stable: number, end: number}}} Bounded
 * @typedef {Record<"searched" | "total" | "bytes" | "held" | "deleted" | "waiting", number>} SearchProgress
 * @typedef {{topic_id: string, records: BriefRecord[], progress: ?SearchProgress, resume: string, done: boolean}} SearchStep
 * @typedef {{exact: ?number, at_least: number}} Lag
 * @typedef {{waiting: Lag, in_flight: Lag, oldest_age_ms: Lag, dead: Lag, unwritten_dead_letters: number}} Queue
 * @typedef {{topic: string, partition: number, start: ?number, waiting: ?number, delayed: ?number,
 *   in_flight: ?number, oldest_age_ms: ?number, dead: number, expired: number, problem: string}} QueuePartition
 * @typedef {{name: string, state: string, from: string[], source_answers: ?boolean, problems: ?number, topics: number,
 *   promoted: number, failed: number, lag: Lag, lag_ms: ?number}} Mirror
 * @typedef {{offset: number, unix_ms: number, cause: string, kind: string, count: number, examples: string[]}} Change
 *
 * @typedef {object} Answers
 * @property {Session} session
 * @property {Overview} overview
 * @property {{seconds: Rates[], brokers: Record<string, Rates>, silent: number[]}} traffic
 * @property {Placement} map
 * @property {{total: number, topics: {name: string, id: string, partitions: number, deleted_unix_ms: number,
 *   purge_unix_ms: ?number}[]}} deleted
 * @property {{settings: Setting[]}} settings
 * @property {{total: number, topics: {name: string, health: string, partitions: number, replicas: number,
 *   offline: number, under_replicated: number}[]}} topics
 * @property {{health: string, total: number, page: number, replicas: number,
 *   mirror: ?string, settings: ?Setting[],
 *   partitions: (Bounded & {health: string, leader: ?number, replicas: number[], isr: number[]})[]}} topic
 * @property {{topic_id: string, records: BriefRecord[], partitions: (Bounded & {from: ?number, to: ?number})[],
 *   total_partitions: number, skipped: number}} records
 * @property {{topic_id: string, partitions: Bounded[]}} ends
 * @property {{key: ?Content, value: ?Content, headers: {name: string, value: ?Content}[],
 *   header_count: number}} record
 * @property {{total: number, silent: number[], uncoordinated: boolean, groups: {name: string, state: string,
 *   type: string, members: number, lag: Lag, topics: string[], queue: ?Queue}[]}} groups
 * @property {{state: string, type: string, coordinator: number, generation: number, assignor: string, lag: Lag,
 *   total_members: number, members: {id: string, type: string, instance: string, client: string, host: string}[],
 *   total_partitions: number, partitions: {topic: string, partition: number, member: string, committed: ?number,
 *   end: ?number, lag: ?number, held_at: ?number}[], queue: ?Queue, queue_partitions: QueuePartition[],
 *   settings: Setting[]}} group
 * @property {{total: number, transactions: {id: string, state: string, age_ms: number, timeout_ms: number,
 *   coordinator: number}[]}} transactions
 * @property {{mirrors: Mirror[]}} mirrors
 * @property {{mirror: Mirror, copies: string, source_problem: string, problems: string[],
 *   groups: ?{count: number, age_ms: ?number}, total_topics: number, topics: {name: string, state: string,
 *   partitions: number, lag: ?number, lag_ms: ?number, problem: string}[]}} mirror
 * @property {{has_older: boolean, has_newer: boolean, changes: Change[]}} log
 * @property {{state: string, findings: string[], advice: string[], notes: string[], unix_ms: number,
 *   steps: {offset: number, unix_ms: number, text: string, cause: string}[]}} why
 */

/** Longer than a broker takes to give up, so only one that is frozen or cut off gets this far. */
const PATIENCE_MS = 15_000;

export class Failure extends Error {
  /** @param {string} message @param {?string} help @param {?number} status `null` if the broker did not answer. */
  constructor(message, help, status) {
    super(message);
    this.help = help;
    this.status = status;
  }

  /** Whether asking again will get the same, until someone changes the cluster. */
  get isRefusal() {
    return this.status !== null && this.status < 500;
  }

  get endsLogin() {
    return this.status === 401;
  }
}

/**
 * Runs `work`, and takes any other error than a `Failure` or an abort for a lost connection.
 * @template T @param {AbortSignal} signal @param {() => Promise<T>} work
 */
async function overNetwork(signal, work) {
  try {
    return await work();
  } catch (error) {
    throw error instanceof Failure ? error : new Failure("this broker does not answer", null, null);
  } finally {
    signal.throwIfAborted();
  }
}

/** @param {string} name @param {import("./route.js").Parameters} parameters @param {RequestInit} options */
async function send(name, parameters, options) {
  // With this header, a broker refuses an ended login without making the browser prompt for a password.
  const headers = { "X-Requested-With": "fetch" };
  const response = await fetch(`api/${name}${query(parameters)}`, { ...options, headers });
  if (response.ok) return response;
  // What stands before the API, such as the check of the login, refuses in plain text.
  const isJson = response.headers.get("Content-Type") === "application/json";
  const { error, help } = isJson ? await response.json() : { error: await response.text(), help: null };
  throw new Failure(error.trim() || `status ${response.status}`, help, response.status);
}

/**
 * @template {keyof Answers} N
 * @param {N} name @param {import("./route.js").Parameters} parameters @param {AbortSignal} signal
 * @returns {Promise<Answers[N]>}
 */
export function get(name, parameters, signal) {
  const either = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);
  return overNetwork(signal, async () => (await send(name, parameters, { signal: either })).json());
}

/**
 * Gives each step of a search to `take`, as it arrives.
 * @param {import("./route.js").Parameters} conditions @param {string} resume That of an earlier step, or empty.
 * @param {AbortSignal} signal @param {(step: SearchStep) => void} take
 */
export async function search(conditions, resume, signal, take) {
  const silence = new AbortController();
  /** @template T @param {() => Promise<T>} work */
  const inTime = (work) => {
    const timer = setTimeout(() => silence.abort(), PATIENCE_MS);
    return overNetwork(signal, work).finally(() => clearTimeout(timer));
  };
  const options = { method: "POST", body: resume, signal: AbortSignal.any([signal, silence.signal]) };
  const { body } = await inTime(() => send("search", conditions, options));
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (reader) {
    const { done, value } = await inTime(() => reader.read());
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const step of lines.map((line) => JSON.parse(line))) {
      if ("error" in step) throw new Failure(step.error, step.help, step.status);
      take(step);
    }
  }
}

/**
 * Runs `work` until `signal` aborts, `work` returns "done", or the login ends. Nothing is asked while the tab is hidden.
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
      if (error.endsLogin) return;
    }
    await new Promise((resume) => setTimeout(resume, pauseMs));
    if (document.hidden)
      await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
  }
}

/**
 * Shows a failure in `element`, and empties the `others` that the same answer fills. If the broker is gone or the
 * login has ended, the last answer stays: the banner says that it is old.
 * @param {Element} element @param {Element[]} others
 */
export function showIn(element, ...others) {
  return (/** @type {Failure} */ failure) => {
    if ((failure.status === null || failure.endsLogin) && element.firstChild) return;
    render(element, empty(capital(failure.message), capital(failure.help ?? "")));
    for (const other of others) render(other);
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
