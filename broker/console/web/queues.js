// The parts of the groups' pages that only a queue (a share group) has.

import { card, caution, empty, h, note, stat, table } from "./dom.js";
import { count, duration, number, totalLag } from "./format.js";
import { link } from "./route.js";

/** @param {import("./api.js").Queue} queue */
function oldest({ oldest_age_ms: { exact, at_least } }) {
  if (exact !== null) return exact > 0 ? duration(exact) : "–";
  return at_least > 0 ? `at least ${duration(at_least)}` : "unknown";
}

/** @param {import("./api.js").Queue} queue */
const figures = (queue) => [
  totalLag(queue.waiting),
  totalLag(queue.in_flight),
  oldest(queue),
  totalLag(queue.dead),
];

/** Nothing if no group is a queue. @param {import("./api.js").Answers["groups"]["groups"]} groups */
export function queuesCard(groups) {
  const rows = groups.flatMap(({ name, queue }) =>
    queue ? [[h("a", { href: link("group", { name }) }, h("bdi", "", name)), ...figures(queue)]] : [],
  );
  return (
    rows.length > 0 &&
    card("Queues", null, table(["Queue", "#Waiting", "#In flight", "#Oldest", "#Dead"], rows))
  );
}

/** @param {import("./api.js").Queue} queue */
export const queueStats = (queue) =>
  figures(queue).map((value, index) => stat(["Waiting", "In flight", "Oldest", "Dead"][index], value));

/** @param {import("./api.js").Queue} queue @param {import("./api.js").QueuePartition[]} partitions @param {number} total */
export function queuePartitions(queue, partitions, total) {
  const rows = partitions.map((one) => [
    h(
      "a",
      {
        href: link("topic", {
          name: one.topic,
          partition: one.partition,
          offset: one.oldest_age_ms ? one.start : null,
        }),
      },
      `${one.topic}/${one.partition}`,
    ),
    ...[one.waiting, one.delayed, one.in_flight].map((value) => (value === null ? "unknown" : number(value))),
    one.oldest_age_ms ? duration(one.oldest_age_ms) : "–",
    ...[one.dead, one.expired].map(number),
    one.problem || "–",
  ]);
  const headings = [
    "Partition",
    "#Waiting",
    "#Backing off",
    "#In flight",
    "#Oldest",
    "#Dead",
    "#Expired",
    "Problem",
  ];
  return card(
    "Partitions",
    null,
    queue.unwritten_dead_letters > 0 &&
      caution(`Not yet in the dead-letter topic: ${count(queue.unwritten_dead_letters, "dead letter")}.`),
    rows.length > 0 ? table(headings, rows) : empty("It has read no partition yet"),
    total > rows.length && note(`These are ${number(rows.length)} of ${number(total)}.`),
  );
}
