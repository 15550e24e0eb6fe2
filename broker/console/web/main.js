// The frame of the console: which page is shown, the theme, and whether the cluster can be reached.

import { get, poll, turns } from "./api.js";
import { badge, empty, find, h, render } from "./dom.js";
import { capital, time } from "./format.js";
import { groupPage, groupsPage } from "./groups.js";
import { overviewPage } from "./overview.js";
import { current, link } from "./route.js";
import { settingsPage } from "./settings.js";
import { timelinePage } from "./timeline.js";
import { topicPage, topicsPage } from "./topics.js";
import { explain } from "./why.js";

/**
 * A page fills `root`, and works until `signal` aborts. It may ask to hear of each new overview, and of
 * changes to its parameters.
 * @typedef {Record<string, string | undefined>} Parameters
 * @typedef {{onOverview?: (overview: import("./api.js").Overview) => void,
 *   onParameters?: (parameters: Parameters) => void}} Listener
 * @typedef {(root: HTMLElement, signal: AbortSignal, parameters: Parameters) => Listener} Page
 */

const PAGES = new Map([
  ["overview", overviewPage],
  ["topics", topicsPage],
  ["topic", topicPage],
  ["groups", groupsPage],
  ["group", groupPage],
  ["timeline", timelinePage],
  ["settings", settingsPage],
]);

const nextPage = turns();
/** @type {{identity: string, listener: Listener} | undefined} */
let shown;
/** @type {{overview: import("./api.js").Overview, at: number} | undefined} */
let latest;

function navigate() {
  const { page, parameters } = current();
  const identity = link(page, { name: parameters.name });
  if (shown?.identity !== identity) {
    const [main, signal] = [find("main"), nextPage()];
    main.replaceChildren();
    if (shown) main.focus({ preventScroll: true });
    scrollTo(0, 0);
    const listener = PAGES.get(page)?.(main, signal, parameters);
    if (!listener) main.append(empty("There is no such page"));
    shown = { identity, listener: listener ?? {} };
    if (latest) listener?.onOverview?.(latest.overview);
    document.title = `${parameters.name ?? capital(page)} · raftline`;
    for (const tab of document.querySelectorAll("nav a")) {
      tab.ariaCurrent = tab.getAttribute("data-pages")?.split(" ").includes(page) ? "page" : null;
    }
  }
  shown.listener.onParameters?.(parameters);
  explain(parameters);
}

async function refresh(/** @type {AbortSignal} */ signal) {
  const overview = await get("overview", {}, signal);
  latest = { overview, at: Date.now() };
  document.body.classList.remove("stale");
  render(
    find("#status"),
    badge(overview.verdict),
    h("span", "", `via broker ${overview.broker} · v${overview.version}`),
  );
  const lost =
    "Partitions whose replicas are up keep serving. Nothing can change, and the history cannot be read.";
  render(
    find("#banner"),
    overview.cluster.controller === null &&
      h("p", "warn", h("strong", "", "The controllers have no quorum."), lost),
  );
  shown?.listener.onOverview?.(overview);
}

/** @param {import("./api.js").Failure} failure */
function showFailure(failure) {
  document.body.classList.add("stale");
  const { broker, cluster } = latest?.overview ?? {};
  const others = (cluster?.brokers ?? [])
    .filter(({ id, state }) => id !== broker && state === "active")
    .slice(0, 5);
  const links = others.map(({ id, address }) =>
    h("a", { href: `${location.protocol}//${address}/${location.hash}` }, `Open broker ${id}`),
  );
  const what = failure.answered || !latest ? capital(failure.message) : `Broker ${broker} does not answer`;
  const age = latest ? `This is the cluster at ${time(latest.at)}. Still trying.` : "Still trying.";
  render(find("#status"), badge(failure.answered ? "waiting" : "unreachable"));
  render(find("#banner"), h("p", "bad", h("strong", "", `${what}.`), age, links));
}

/** The system's theme holds until the button is used. */
function startTheme() {
  const [button, system] = [find("#theme"), matchMedia("(prefers-color-scheme: dark)")];
  /** @param {?string} chosen */
  const apply = (chosen) => {
    const isDark = chosen ? chosen === "dark" : system.matches;
    document.documentElement.dataset.theme = isDark ? "dark" : "light";
    button.textContent = isDark ? "Light theme" : "Dark theme";
    dispatchEvent(new Event("themechange"));
  };
  /** A browser may refuse a page any storage. @param {(storage: Storage) => ?string | void} use */
  const stored = (use) => {
    try {
      return use(localStorage) ?? null;
    } catch {
      return null;
    }
  };
  const restore = () => apply(stored((storage) => storage.getItem("theme")));
  button.addEventListener("click", () => {
    const chosen = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
    stored((storage) => storage.setItem("theme", chosen));
    apply(chosen);
  });
  system.addEventListener("change", restore);
  restore();
}

startTheme();
addEventListener("hashchange", navigate);
navigate();
const forever = new AbortController().signal;
poll(forever, 1000, showFailure, () => refresh(forever));
