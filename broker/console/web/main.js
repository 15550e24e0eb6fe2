// The frame of the console: which page is shown, the theme, and whether the cluster can be reached.

import { get, poll, turns } from "./api.js";
import { auditPage } from "./audit.js";
import { badge, empty, find, h, render } from "./dom.js";
import { capital, time } from "./format.js";
import { groupPage, groupsPage } from "./groups.js";
import { mirrorPage, mirrorsPage } from "./mirrors.js";
import { overviewPage } from "./overview.js";
import { current, link } from "./route.js";
import { settingsPage } from "./settings.js";
import { timelinePage } from "./timeline.js";
import { topicPage, topicsPage } from "./topics.js";
import { explain } from "./why.js";

/**
 * A page fills `root`, and works until `signal` aborts. It may ask to hear of changes to its parameters, and of
 * each new overview, which is `null` for a user who may not describe the cluster.
 * @typedef {Record<string, string | undefined>} Parameters
 * @typedef {{onOverview?: (overview: ?import("./api.js").Overview) => void,
 *   onParameters?: (parameters: Parameters) => void}} Listener
 * @typedef {(root: HTMLElement, signal: AbortSignal, parameters: Parameters) => Listener} Page
 */

const PAGES = new Map([
  ["overview", overviewPage],
  ["topics", topicsPage],
  ["topic", topicPage],
  ["groups", groupsPage],
  ["group", groupPage],
  ["mirrors", mirrorsPage],
  ["mirror", mirrorPage],
  ["timeline", timelinePage],
  ["audit", auditPage],
  ["settings", settingsPage],
]);

/** The pages that need the right to describe the cluster. */
const OF_THE_CLUSTER = ["overview", "mirrors", "mirror", "timeline"];

const nextPage = turns();
/** @type {{identity: string, listener: Listener} | undefined} */
let shown;
/** @type {import("./api.js").Session | undefined} */
let session;
/** @type {{overview: ?import("./api.js").Overview, at: number} | undefined} */
let latest;

/** @type {Page} */
function closedPage(root) {
  const help =
    "This page needs the right `describe` on the cluster. Topics and Groups show what you may see.";
  root.append(h("div", "card", empty("You may not describe the cluster", help)));
  return {};
}

/** @type {Page} */
function closedAuditPage(root) {
  const help = "This page needs a cluster with logins, and the right `read` on the topic `__raftline_audit`.";
  if (session) root.append(h("div", "card", empty("You may not read the audit trail", help)));
  return {};
}

/** @param {string} page */
function isClosed(page) {
  if (page === "audit") return !session?.sees_audit;
  return session?.sees_cluster === false && OF_THE_CLUSTER.includes(page);
}

function showTabs() {
  for (const tab of document.querySelectorAll("nav a")) {
    const pages = tab.getAttribute("data-pages")?.split(" ") ?? [];
    tab.ariaCurrent = pages.includes(current().page) ? "page" : null;
    tab.toggleAttribute("hidden", pages.some(isClosed));
  }
}

function navigate() {
  const { page, parameters } = current();
  if (isClosed(page) && location.hash.length <= 1) return location.replace(link("topics"));
  const closed = isClosed(page) ? (session ? "refused" : "undecided") : null;
  const identity = link(page, { name: parameters.name, closed });
  if (shown?.identity !== identity) {
    const [main, signal] = [find("main"), nextPage()];
    main.replaceChildren();
    if (shown) main.focus({ preventScroll: true });
    scrollTo(0, 0);
    const refusal = page === "audit" ? closedAuditPage : closedPage;
    const listener = (closed ? refusal : PAGES.get(page))?.(main, signal, parameters);
    if (!listener) main.append(empty("There is no such page"));
    shown = { identity, listener: listener ?? {} };
    if (latest) listener?.onOverview?.(latest.overview);
    document.title = `${parameters.name ?? capital(page)} · raftline`;
  }
  showTabs();
  shown.listener.onParameters?.(parameters);
  explain(parameters);
}

/** @param {import("./api.js").Session} session */
function showLogin({ user, has_token }) {
  const login = find("#login");
  login.hidden = user === null;
  render(login, h("bdi", { title: user }, user), has_token && h("a", { href: "oidc/logout" }, "Log out"));
}

async function refresh(/** @type {AbortSignal} */ signal) {
  const before = session;
  session = await get("session", {}, signal);
  if (session.sees_cluster !== (before?.sees_cluster ?? true)) {
    latest = undefined;
    navigate();
  } else if (session.sees_audit !== before?.sees_audit) {
    if (current().page === "audit") navigate();
    else showTabs();
  }
  showLogin(session);
  const overview = session.sees_cluster ? await get("overview", {}, signal) : null;
  latest = { overview, at: Date.now() };
  document.body.classList.remove("stale");
  render(
    find("#status"),
    overview && badge(overview.verdict),
    h("span", "", `via broker ${session.broker} · v${session.version}`),
  );
  const lost =
    "Partitions whose replicas are up keep serving. Nothing can change, and the history cannot be read.";
  render(
    find("#banner"),
    overview?.cluster.controller === null &&
      h("p", "warn", h("strong", "", "The controllers have no quorum."), lost),
  );
  shown?.listener.onOverview?.(overview);
}

/** @param {import("./api.js").Failure} failure */
function showFailure(failure) {
  document.body.classList.add("stale");
  const age = latest && `This is the cluster at ${time(latest.at)}. `;
  if (failure.endsLogin) {
    const again = h("button", { type: "button" }, "Log in again");
    // Only `/` with no query leads to the identity provider.
    const hadToken = session?.has_token;
    again.addEventListener("click", () =>
      hadToken && location.search ? location.assign(`/${location.hash}`) : location.reload(),
    );
    const why = hadToken
      ? "Your token has expired, or you have logged out. "
      : "Your password was changed, or your user was deleted. ";
    find("#login").hidden = true;
    render(find("#status"), badge("logged out"));
    find("#banner").replaceChildren(h("p", "bad", h("strong", "", "Your login has ended."), why, age, again));
    return;
  }
  const others = (latest?.overview?.cluster.brokers ?? [])
    .filter(({ id, state }) => id !== session?.broker && state === "active")
    .slice(0, 5);
  const links = others.map(({ id, address }) =>
    h("a", { href: `${location.protocol}//${address}/${location.hash}` }, `Open broker ${id}`),
  );
  const isSilent = failure.status === null;
  const what = isSilent && session ? `Broker ${session.broker} does not answer` : capital(failure.message);
  render(find("#status"), badge(isSilent ? "unreachable" : "waiting"));
  render(find("#banner"), h("p", "bad", h("strong", "", `${what}.`), age, "Still trying.", links));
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
