// The deleted topics that can still be restored. While there are none, nothing is shown.

import { get, poll, showIn } from "./api.js";
import { card, h, note, prose, render, table } from "./dom.js";
import { count, number, time } from "./format.js";

const HELP =
  "`raftline topic restore NAME` brings one back, with its groups' offsets. It goes sooner if a disk needs the room.";

/** @param {AbortSignal} signal */
export function deletedTopics(signal) {
  const list = h("div", "");
  const element = card("Deleted topics", null, list);
  element.hidden = true;
  poll(signal, 2000, showIn(list), async () => {
    const { total, topics } = await get("deleted", {}, signal);
    const rows = topics.map((topic) => [
      topic.name,
      number(topic.partitions),
      time(topic.deleted_unix_ms),
      topic.purge_unix_ms === null ? "It is purged on request" : time(topic.purge_unix_ms),
      h("code", "", topic.id),
    ]);
    element.hidden = total === 0;
    render(
      list,
      total > 0 && table(["Topic", "#Partitions", "Deleted", "Kept until", "Id"], rows),
      total > topics.length && note(`These are the latest ${topics.length} of ${count(total, "topic")}.`),
      total > 0 && h("p", "note", prose(HELP)),
    );
  });
  return element;
}
