// The cluster's throughput over the last two minutes.

import { h, svg } from "./dom.js";
import { rate } from "./format.js";

/** @typedef {import("./api.js").Rates} Rates */

const SECONDS = 120;
const HEIGHT = 100;

/** What the brokers report is only added to, so that the past does not sink when one of them dies. */
export class History {
  /** Newest first. @type {Rates[]} */
  seconds = [];
  #at = 0;

  /** @param {Rates[]} reported */
  add(reported) {
    const now = performance.now() / 1000;
    const passed = this.seconds.length ? Math.floor(now - this.#at) : SECONDS;
    this.#at = passed < SECONDS ? this.#at + passed : now;
    this.seconds = [...reported.slice(0, passed), ...this.seconds].slice(0, SECONDS);
  }
}

/** @param {Rates[]} seconds */
export function chart(seconds) {
  const peak = Math.max(1024, ...seconds.map(({ produced, fetched }) => Math.max(produced, fetched)));
  const step = 2 ** Math.floor(Math.log2(peak) - 1);
  const top = (Math.floor(peak / step) + 1) * step;
  /** @param {"produced" | "fetched"} name */
  const series = (name) => {
    const points = seconds.map(
      (second, age) => `${SECONDS - 1 - age},${(HEIGHT * (1 - second[name] / top)).toFixed(2)}`,
    );
    const base = `${SECONDS - seconds.length},${HEIGHT} ${SECONDS - 1},${HEIGHT}`;
    const shapes = [
      svg("polygon", { points: `${points.join(" ")} ${base}` }),
      svg("polyline", { points: points.join(" ") }),
    ];
    return svg("g", { class: name }, shapes);
  };
  const rules = [0, HEIGHT / 2, HEIGHT].map((y) => svg("line", { x1: 0, x2: SECONDS, y1: y, y2: y }));
  const label = `Bytes produced and consumed in the last two minutes, up to ${rate(peak)}`;
  const frame = {
    viewBox: `0 0 ${SECONDS - 1} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": label,
  };
  return h(
    "div",
    "chart",
    h(
      "div",
      "y",
      [rate(top), rate(top / 2), "0"].map((text) => h("span", "", text)),
    ),
    svg("svg", frame, rules, series("fetched"), series("produced")),
    h(
      "div",
      "x",
      ["2 min ago", "1 min ago", "now"].map((text) => h("span", "", text)),
    ),
  );
}
