// The explanation of a partition or a broker, in a panel over whichever page is shown.

import { get, poll, showIn, turns } from "./api.js";
import { badge, find, h, note, prose, render } from "./dom.js";
import { capital, time } from "./format.js";
import { amend, changed, link } from "./route.js";

const dialog = /** @type {HTMLDialogElement} */ (find("#why"));
const nextSubject = turns();

/** @param {string} topic @param {number} partition */
export const whyPartition = (topic, partition) => changed({ why: `${topic}/${partition}` });

/** @param {number} id */
export const whyBroker = (id) => changed({ why: id });

/**
 * `why` is `TOPIC/PARTITION` or a broker's id, and `at` a metadata offset.
 * @param {import("./main.js").Parameters} parameters
 */
export function explain({ why, at }) {
  const [signal, body] = [nextSubject(), find("#why > div")];
  if (!why) return dialog.close();
  const [name, partition] = why.split("/");
  const subject = partition === undefined ? { broker: name } : { topic: name, partition };
  render(find("#why-title"), partition === undefined ? `Broker ${name}` : why);
  render(body, note("Asking the controllers…"));
  if (!dialog.open) dialog.showModal();
  poll(signal, 2000, showIn(body), async () => {
    const { state, findings, advice, steps, notes, unix_ms } = await get("why", { ...subject, at }, signal);
    const story = steps.map(({ offset, unix_ms, text, cause }) =>
      h(
        "li",
        "",
        h("a", { href: link("timeline", { at: offset }) }, `${time(unix_ms)} · offset ${offset}`),
        h("strong", "", capital(text)),
        cause !== text && h("span", "", `Cause: ${cause}`),
      ),
    );
    const records =
      partition !== undefined && h("a", { href: link("topic", { name, partition }) }, "Browse its records");
    render(
      body,
      h("p", "tools", badge(state), at && h("span", "muted", `as it was at ${time(unix_ms)}`), records),
      findings.map((finding) => h("p", "", finding)),
      advice.length > 0 && [
        h("h3", "", "What to do"),
        h(
          "ul",
          "advice",
          advice.map((line) => h("li", "", prose(line))),
        ),
      ],
      h("h3", "", "How it came to this"),
      h("ol", "story", story),
      notes.map((text) => note(capital(text))),
    );
    return at && "done";
  });
}

find("#why button").addEventListener("click", () => dialog.close());
// Only a click on the backdrop has the dialog itself as its target.
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
dialog.addEventListener("close", () => {
  if (!dialog.open) amend({ why: null });
});
