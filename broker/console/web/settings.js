// The cluster's settings, its level, and the release of each node.

import { get, poll, showIn } from "./api.js";
import { card, empty, h, prose, render, table } from "./dom.js";
import { capital } from "./format.js";

/** @type {import("./main.js").Page} */
export function settingsPage(root, signal) {
  const [settings, level, releases] = [h("div", ""), h("span", "muted"), h("div", "")];
  root.append(
    h("h1", "", "Settings"),
    h("div", "split", card("Cluster settings", null, settings), card("Releases", level, releases)),
  );
  poll(signal, 2000, showIn(settings), async () => {
    const answer = await get("settings", {}, signal);
    render(
      settings,
      settingsTable(answer.settings),
      h("p", "note", prose("Change them with `raftline cluster config set`.")),
    );
  });
  return {
    onOverview(overview) {
      if (!overview) {
        render(level);
        return render(
          releases,
          empty("The releases are hidden", "They need the right `describe` on the cluster."),
        );
      }
      const rows = overview.nodes.map((node) => [
        capital(node.name),
        node.release ?? "unknown",
        node.level ?? "–",
      ]);
      render(level, `The cluster is at level ${overview.level}`);
      render(
        releases,
        rows.length > 0
          ? table(["Node", "Release", "#Highest level"], rows)
          : empty("The releases are unknown", "No active controller has reported them."),
      );
    },
  };
}

/** @param {import("./api.js").Setting[]} settings */
export function settingsTable(settings) {
  const rows = settings.map(({ name, value, source }) => [
    // A long name may break after a dot.
    name.split(/(?<=\.)/).flatMap((word) => [word, h("wbr", "")]),
    h(source === "built-in" ? "span" : "mark", "", value),
    source,
  ]);
  return h("div", "settings", table(["Setting", "Value", "From"], rows));
}
