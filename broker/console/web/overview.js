// Health at a glance: the verdict, throughput, the quorum, the map and the brokers.

import { get, poll, showIn } from "./api.js";
import { chart, History } from "./chart.js";
import { badge, bar, card, empty, h, note, prose, render, stat, table, tone } from "./dom.js";
import { capital, duration, number, rate, size, time } from "./format.js";
import { PartitionMap, totals } from "./map.js";
import { whyBroker } from "./why.js";

/** @typedef {import("./api.js").Overview} Overview */
/** @typedef {Record<string, import("./api.js").Rates | undefined>} BrokerRates */

/** A controller that has not answered the active one for this long is shown as silent. */
const SILENT_MS = 2000;

/** @type {import("./main.js").Page} */
export function overviewPage(root, signal) {
  const verdict = h("section", { "aria-label": "Verdict" });
  const [now, graph, quorum, brokers] = [h("dl", "rates"), h("div", ""), h("div", ""), h("div", "")];
  const epoch = h("span", "muted");
  const store = h("div", "");
  const map = new PartitionMap(signal);
  const history = new History();
  root.append(
    verdict,
    h("div", "split", card("Throughput", now, graph), card("Quorum", epoch, quorum)),
    map.element,
    card("Brokers", null, brokers),
    store,
  );

  /** @type {BrokerRates} */
  let rates = {};
  poll(signal, 1000, showIn(graph, now), async () => {
    const traffic = await get("traffic", {}, signal);
    const last = traffic.seconds[0] ?? { records: 0, produced: 0, fetched: 0 };
    rates = traffic.brokers;
    history.add(traffic.seconds);
    render(
      now,
      stat("Produced", rate(last.produced), "produced"),
      stat("Consumed", rate(last.fetched), "fetched"),
      stat("Records in", `${number(last.records)}/s`),
    );
    render(
      graph,
      chart(history.seconds),
      traffic.silent.length > 0 && note(`Without broker ${traffic.silent.join(", ")}, which did not answer.`),
    );
  });

  // The map is large, so it is fetched only when the metadata has changed.
  let [applied, drawn, hasQuorum] = [0, -1, true];
  poll(signal, 250, showIn(map.notice), async () => {
    if (drawn >= applied) return;
    const placement = await get("map", {}, signal);
    drawn = placement.cluster.offset;
    map.show({ ...placement, cluster: asKnown(placement.cluster, hasQuorum) });
  });

  let clusterId = "";
  return {
    onParameters: (parameters) => map.filterBy(parameters),
    onOverview(overview) {
      if (!overview) return;
      const hadQuorum = hasQuorum;
      hasQuorum = overview.cluster.controller !== null;
      const cluster = asKnown(overview.cluster, hasQuorum);
      if (hasQuorum !== hadQuorum || (clusterId && cluster.id !== clusterId)) drawn = -1;
      [applied, clusterId] = [overview.applied_offset, cluster.id ?? ""];
      verdict.className = `card verdict ${tone(overview.verdict)}`;
      render(verdict, showVerdict({ ...overview, cluster }));
      render(epoch, `epoch ${cluster.epoch} · offset ${number(cluster.offset)}`);
      render(quorum, showQuorum(overview));
      render(brokers, showBrokers(cluster.brokers, rates));
      render(store, overview.store && showStore(overview.store));
    },
  };
}

/**
 * Only an active controller would notice that a broker has died.
 * @param {import("./api.js").Cluster} cluster @param {boolean} hasQuorum
 */
function asKnown(cluster, hasQuorum) {
  const brokers = cluster.brokers.map((broker) =>
    hasQuorum || broker.state !== "active" ? broker : { ...broker, state: "unknown", reason: "" },
  );
  return { ...cluster, brokers };
}

/** @param {Overview} overview */
function showVerdict({ verdict, meaning, problems, cluster }) {
  const list = problems.map(({ what, advice }) =>
    h("li", "", h("strong", "", capital(what)), h("span", "", prose(capital(advice)))),
  );
  return [
    h(
      "div",
      "headline",
      h("div", "", h("h1", { "aria-live": "polite" }, capital(verdict)), h("p", "", `${capital(meaning)}.`)),
      totals(cluster),
    ),
    list.length > 0 && h("ul", "problems", list),
  ];
}

/** @param {Overview} overview */
function showQuorum({ controllers, cluster }) {
  /** @param {import("./api.js").Controller} controller */
  const state = ({ id, votes, lag, silent_ms }) => {
    if (cluster.controller === null) return "unknown";
    if (id === cluster.controller) return "active";
    if (silent_ms === null || silent_ms > SILENT_MS) return "silent";
    if (!votes) return "learner";
    return lag === null || lag > 1 ? "catching up" : "following";
  };
  const rows = controllers.map((controller) =>
    h(
      "li",
      controller.id === cluster.controller ? "leads" : "",
      h("span", `seat ${tone(state(controller))}`, controller.id),
      h(
        "div",
        "",
        h("strong", "", `Controller ${controller.id}`),
        h("small", "", controller.address, controller.lag ? ` · ${number(controller.lag)} behind` : ""),
      ),
      badge(state(controller)),
    ),
  );
  return h("ul", "quorum", rows);
}

/** @param {import("./api.js").Store} store */
function showStore({ url, bytes, points, newest_age_ms, oldest_unix_ms, overdue }) {
  const newest = newest_age_ms === null ? "none" : `${duration(newest_age_ms)} old`;
  return card(
    "Object store",
    h("span", "muted", url),
    h(
      "dl",
      "stats",
      stat("Records", bytes === null ? "–" : size(bytes)),
      stat("Recovery points", number(points)),
      stat("Newest", newest, overdue ? "warn" : ""),
      stat("Oldest", oldest_unix_ms === null ? "–" : time(oldest_unix_ms)),
    ),
  );
}

/** @param {import("./api.js").Broker[]} brokers @param {BrokerRates} rates */
function showBrokers(brokers, rates) {
  if (!brokers.length) return empty("No broker has registered");
  const rows = brokers.map((broker) => {
    const { id, state, reason, ailment, draining, address, rack, leaders, replicas, vitals } = broker;
    const trouble = state === "active" ? ailment : reason;
    const own = rates[id];
    const disk = vitals && [
      bar("Disk in use", vitals.total_bytes - vitals.available_bytes, vitals.total_bytes),
      `${size(vitals.available_bytes)} free`,
    ];
    return [
      h("a", { href: whyBroker(id) }, `Broker ${id}`),
      [badge(state), draining && badge("draining"), trouble && h("small", "", trouble)],
      rack ? `${address} (${rack})` : address,
      number(leaders),
      number(replicas),
      own ? rate(own.produced) : "–",
      own ? rate(own.fetched) : "–",
      number(vitals?.metadata_lag),
      vitals ? size(vitals.log_bytes) : "–",
      disk ?? "–",
    ];
  });
  return table(
    [
      "Broker",
      "State",
      "Address",
      "#Leads",
      "#Replicas",
      "#Produced",
      "#Consumed",
      "#Metadata lag",
      "#Logs",
      "Disk",
    ],
    rows,
  );
}
