// Consumer groups and queues, and how far behind each is.

import { get, poll, showIn } from "./api.js";
import { badge, bar, card, caution, empty, h, note, prose, render, stat, table } from "./dom.js";
import { count, few, number, totalLag } from "./format.js";
import { queuePartitions, queueStats, queuesCard } from "./queues.js";
import { link } from "./route.js";
import { settingsTable } from "./settings.js";

/** Why the lag is unknown, or cannot fall. @param {import("./api.js").Answers["group"]["partitions"]} partitions */
function remarks(partitions) {
  /** @param {typeof partitions} some */
  const names = (some) =>
    few(
      some.map(
        ({ topic, partition, held_at }) =>
          `${topic}/${partition}${held_at === null ? "" : ` at offset ${held_at}`}`,
      ),
    );
  const held = partitions.filter(({ held_at }) => held_at !== null);
  const offline = partitions.filter(({ end }) => end === null);
  const uncommitted = partitions.filter(({ committed, end }) => committed === null && end);
  return [
    held.length > 0 &&
      caution(
        `An open transaction holds ${names(held)}. Readers of committed records wait for it. `,
        h("a", { href: link("groups") }, "See the open transactions"),
      ),
    offline.length > 0 && caution(`The lag is unknown in ${names(offline)}: no leader answers.`),
    uncommitted.length > 0 &&
      caution(`The lag is unknown in ${names(uncommitted)}: the group has no commit there.`),
  ];
}

/** @type {import("./main.js").Page} */
export function groupsPage(root, signal) {
  const list = h("div", "");
  const running = h("div", "");
  const queues = h("div", { hidden: "" });
  const cards = [
    card("Those with the most lag come first", null, list),
    queues,
    card("Open transactions", null, running),
  ];
  root.append(h("h1", "", "Groups"), h("div", "stack", cards));
  poll(signal, 2000, showIn(running), async () => {
    const { total, transactions } = await get("transactions", {}, signal);
    const rows = transactions.map(({ id, state, age_ms, timeout_ms, coordinator }) => [
      h("bdi", "", id),
      state,
      ...[age_ms, timeout_ms].map(number),
      `Broker ${coordinator}`,
    ]);
    render(
      running,
      total > 0
        ? table(["Transactional id", "State", "#Age in ms", "#Timeout in ms", "Coordinator"], rows)
        : empty("None is open", "Readers of committed records wait for those that are."),
      total > rows.length && note(`These are the oldest ${number(rows.length)} of ${number(total)}.`),
    );
  });
  poll(signal, 2000, showIn(list), async () => {
    const { total, groups, silent, uncoordinated } = await get("groups", {}, signal);
    const rows = groups.map(({ name, type, state, members, topics, lag }) => [
      h("a", { href: link("group", { name }) }, h("bdi", "", name)),
      badge(state),
      type,
      number(members),
      topics.map((topic) => h("a", { class: "chip", href: link("topic", { name: topic }) }, topic)),
      totalLag(lag),
      (lag.exact !== null || lag.at_least > 0) && bar("Lag", lag.at_least, groups[0].lag.at_least),
    ]);
    render(queues, queuesCard(groups));
    queues.hidden = !queues.hasChildNodes();
    render(
      list,
      total > 0
        ? table(["Group", "State", "Protocol", "#Members", "Topics", "#Lag", "Of the largest"], rows)
        : empty(
            "No groups",
            "One appears when a consumer joins it, as with `raftline consume TOPIC --group NAME`.",
          ),
      total > groups.length && note(`These are ${number(groups.length)} of ${count(total, "group")}.`),
      silent.length > 0 && note(`The groups of broker ${silent.join(", ")} are missing: it did not answer.`),
      uncoordinated && note("Groups may be missing: some partitions of __consumer_offsets have no leader."),
    );
  });
  return {};
}

/** @type {import("./main.js").Page} */
export function groupPage(root, signal, { name = "" }) {
  const body = h("div", "stack");
  root.append(h("h1", "", name), body);
  poll(signal, 2000, showIn(body), async () => {
    const group = await get("group", { group: name }, signal);
    const facts = [
      stat("State", badge(group.state)),
      ...(group.queue ? queueStats(group.queue) : [stat("Lag", totalLag(group.lag))]),
      stat("Members", number(group.total_members)),
      stat("Coordinator", `Broker ${group.coordinator}`),
      stat("Protocol", group.type),
      stat(group.type === "classic" ? "Generation" : "Epoch", number(group.generation)),
      !group.queue && stat("Assignor", group.assignor || "–"),
    ];
    const largest = Math.max(...group.partitions.map(({ lag }) => lag ?? 0));
    const partitions = group.partitions.map(({ topic, partition, member, committed, end, lag }) => [
      h(
        "a",
        { href: link("topic", { name: topic, partition, offset: lag ? committed : null }) },
        `${topic}/${partition}`,
      ),
      member || "–",
      ...[committed, end, lag].map(number),
      lag !== null && bar("Lag", lag, largest),
    ]);
    const members = group.members.map(({ id, type, instance, client, host }) => [
      id,
      instance || "–",
      client || "–",
      host,
      type,
    ]);
    /** @param {number} shown @param {number} total */
    const rest = (shown, total) => total > shown && note(`These are ${number(shown)} of ${number(total)}.`);
    render(
      body,
      h("dl", "card stats", facts),
      group.queue
        ? queuePartitions(group.queue, group.queue_partitions, group.total_partitions)
        : card(
            "Partitions",
            null,
            h("div", "", remarks(group.partitions)),
            partitions.length
              ? table(["Partition", "Member", "#Committed", "#End", "#Lag", "Of the largest"], partitions)
              : empty("Nothing is committed or assigned"),
            rest(partitions.length, group.total_partitions),
          ),
      card(
        "Members",
        null,
        members.length
          ? table(["Member", "Instance", "Client", "Host", "Protocol"], members)
          : empty("No members"),
        rest(members.length, group.total_members),
      ),
      group.settings.length > 0 &&
        card(
          "Settings",
          null,
          settingsTable(group.settings),
          h("p", "note", prose("Change them with `raftline group config`.")),
        ),
    );
  });
  return {};
}
