// The map of partitions: a band for each broker, with a cell for each replica that it holds.
//
// Cells are painted straight into a canvas's pixels and found again by arithmetic, so there is no element
// for a partition, and moving the pointer paints nothing.

import { badge, card, empty, h, note, render, stat } from "./dom.js";
import { count, number } from "./format.js";
import { amend } from "./route.js";
import { whyBroker, whyPartition } from "./why.js";

/** @typedef {import("./api.js").Placement} Placement */
/** @typedef {{topic: string, partition: number, health: string, role: string}} Cell */

/** Each is a colour in the style sheet, as `--cell-NAME`. */
const KINDS = [
  "leader",
  "follower",
  "weak-leader",
  "weak-follower",
  "behind",
  "joining",
  "stalled",
  "offline",
];
const LEGEND = [
  ["leader", "Leader"],
  ["follower", "In sync"],
  ["weak-leader", "Under-replicated"],
  ["behind", "Out of sync"],
  ["joining", "Being added"],
  ["stalled", "Below minimum"],
  ["offline", "Offline"],
];
/** @type {Record<string, string>} */
const ROLES = {
  leader: "leads",
  follower: "is in sync",
  behind: "is not in sync",
  joining: "is being added",
};
const LARGEST_CELL = 22;
/** Cells shrink until the fullest band is no higher than this. */
const BAND_HEIGHT = 64;

/** @param {string} health @param {string} role */
function kindOf(health, role) {
  if (health === "offline") return "offline";
  if (role === "behind" || role === "joining" || health === "healthy") return role;
  return health === "below-minimum" ? "stalled" : `weak-${role}`;
}

/** @param {import("./api.js").Cluster} cluster */
export function totals(cluster) {
  const active = cluster.brokers.filter(({ state }) => state === "active").length;
  return h(
    "dl",
    "stats",
    stat(
      "Brokers up",
      cluster.brokers.some(({ state }) => state === "unknown")
        ? "unknown"
        : `${active} of ${cluster.brokers.length}`,
      active < cluster.brokers.length ? "warn" : "",
    ),
    stat("Topics", number(cluster.topics)),
    stat("Partitions", number(cluster.partitions)),
    stat("Under-replicated", number(cluster.under_replicated), cluster.under_replicated ? "warn" : ""),
    stat("Offline", number(cluster.offline), cluster.offline ? "bad" : ""),
    cluster.moving > 0 && stat("Moving", number(cluster.moving)),
  );
}

export class PartitionMap {
  /** Why the map is empty, old or incomplete. */
  notice = h("div", "");
  #filter = h("input", {
    type: "search",
    placeholder: "Filter by topic",
    "aria-label": "Filter the map by topic",
  });
  #troubled = h("input", { type: "checkbox" });
  #list = h("div", "bands");
  #caption = h("p", { class: "caption", "aria-live": "polite" });
  /** @type {Map<number, Band>} */
  #bands = new Map();
  /** @type {Placement | undefined} */
  #placement;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    const legend = h(
      "ul",
      "legend",
      LEGEND.map(([kind, label]) => h("li", "", h("i", kind), label)),
    );
    const tools = h("div", "tools", h("label", "", this.#troubled, "Only trouble"), this.#filter);
    this.element = card("Partitions", tools, this.notice, this.#list, h("footer", "", legend, this.#caption));
    tools.addEventListener("input", () =>
      amend({ filter: this.#filter.value, trouble: this.#troubled.checked ? 1 : null }),
    );
    addEventListener("themechange", () => this.#draw(), { signal });
    let width = 0;
    const resized = new ResizeObserver(() => {
      if (width !== this.#list.clientWidth) requestAnimationFrame(() => this.#draw());
      width = this.#list.clientWidth;
    });
    resized.observe(this.#list);
    signal.addEventListener("abort", () => resized.disconnect());
    this.#describe(null, 0);
  }

  /** @param {import("./main.js").Parameters} parameters */
  filterBy({ filter = "", trouble }) {
    [this.#filter.value, this.#troubled.checked] = [filter, Boolean(trouble)];
    this.#draw();
  }

  /** @param {Placement} placement */
  show(placement) {
    this.#placement = placement;
    const { brokers, partitions } = placement.cluster;
    const ids = brokers.map(({ id }) => id);
    if (ids.join() !== [...this.#bands.keys()].join()) {
      this.#bands = new Map(ids.map((id) => [id, new Band(id, (cell) => this.#describe(cell, id))]));
      this.#list.replaceChildren(...[...this.#bands.values()].map((band) => band.element));
    }
    for (const broker of brokers) this.#bands.get(broker.id)?.label(broker);
    const drawn = placement.partitions.length;
    render(
      this.notice,
      partitions === 0 && empty("No partitions", "Make a topic with `raftline topic create NAME`."),
      drawn < partitions &&
        note(
          placement.is_full
            ? `The map has the first ${number(drawn)} of ${count(partitions, "partition")}.`
            : `The map leaves out ${count(partitions - drawn, "partition")} of topics that you may not describe.`,
        ),
    );
    this.#draw();
  }

  /** @param {?Cell} cell @param {number} broker */
  #describe(cell, broker) {
    if (!cell)
      return render(
        this.#caption,
        "Click a partition, or use the arrow keys and Enter, to see why it is as it is.",
      );
    render(
      this.#caption,
      h("strong", "", `${cell.topic}/${cell.partition}`),
      badge(cell.health),
      `broker ${broker} ${ROLES[cell.role]}`,
    );
  }

  #draw() {
    if (!this.#placement) return;
    const started = performance.now();
    const { layouts, partitions, topics } = this.#placement;
    const bands = [...this.#bands.values()];
    for (const band of bands) band.reset(this.#placement);
    const places = layouts.map(({ health, replicas }) => {
      const shown = this.#troubled.checked && health === "healthy" ? [] : replicas;
      return shown.map(([id, role]) => ({
        band: this.#bands.get(id),
        kind: KINDS.indexOf(kindOf(health, role)),
      }));
    });
    const filter = this.#filter.value.toLowerCase();
    let first = 0;
    for (const [name, length] of topics) {
      if (name.toLowerCase().includes(filter)) {
        for (let index = first; index < first + length; index++) {
          for (const { band, kind } of places[partitions[index]]) band?.add(index, kind);
        }
      }
      first += length;
    }
    const [most, width] = [Math.max(1, ...bands.map((band) => band.length)), bands[0]?.width ?? 0];
    let pitch = LARGEST_CELL;
    while (pitch > 1 && Math.ceil(most / Math.floor(width / pitch)) * pitch > BAND_HEIGHT) pitch--;
    const palette = readPalette();
    for (const band of bands) band.paint(width, pitch, palette);
    performance.clearMeasures("map");
    performance.measure("map", { start: started });
  }
}

/** The colour of each kind, as a pixel. */
function readPalette() {
  const style = getComputedStyle(document.documentElement);
  const bytes = KINDS.flatMap((kind) => {
    const rgb = Number.parseInt(style.getPropertyValue(`--cell-${kind}`).trim().slice(1), 16);
    return [rgb >> 16, (rgb >> 8) & 255, rgb & 255, 255];
  });
  return new Uint32Array(new Uint8Array(bytes).buffer);
}

/** One broker's replicas. */
class Band {
  #label = h("div", "owner");
  #canvas = h("canvas", { height: 0 });
  #cursor = h("div", "cursor");
  #field;
  #id;
  #onCell;
  /** @type {Placement | undefined} */
  #placement;
  /** For each cell, its partition's place in the placement, and its kind. @type {number[]} */
  #indexes = [];
  /** @type {number[]} */
  #kinds = [];
  #pitch = 1;
  #columns = 1;
  #selected = 0;

  /** @param {number} id @param {(cell: ?Cell) => void} onCell */
  constructor(id, onCell) {
    this.#id = id;
    this.#onCell = onCell;
    const name = `Partitions of broker ${id}`;
    const field = h(
      "div",
      { class: "field", tabindex: 0, role: "application", "aria-label": name },
      this.#canvas,
      this.#cursor,
    );
    this.#field = field;
    this.element = h("div", "band", this.#label, field);
    field.addEventListener("pointermove", (event) => this.#select(this.#under(event)));
    field.addEventListener("click", (event) => this.#open(this.#under(event)));
    field.addEventListener("focus", () => this.#select(this.#selected));
    field.addEventListener("keydown", (event) => this.#press(event));
    for (const leaving of ["pointerleave", "blur"]) field.addEventListener(leaving, () => this.#select(-1));
    this.#cursor.hidden = true;
  }

  get length() {
    return this.#indexes.length;
  }

  get width() {
    return this.#field.clientWidth;
  }

  /** @param {import("./api.js").Broker} broker */
  label({ id, state, leaders, replicas }) {
    const share = h("small", "", `leads ${number(leaders)} of ${number(replicas)}`);
    render(this.#label, h("a", { href: whyBroker(id) }, `Broker ${id}`), badge(state), share);
  }

  /** @param {Placement} placement */
  reset(placement) {
    [this.#placement, this.#indexes, this.#kinds] = [placement, [], []];
  }

  /** @param {number} index @param {number} kind */
  add(index, kind) {
    this.#indexes.push(index);
    this.#kinds.push(kind);
  }

  /** @param {number} width @param {number} pitch @param {Uint32Array} palette */
  paint(width, pitch, palette) {
    const columns = Math.max(1, Math.floor(width / pitch));
    const side = pitch - (pitch >= 12 ? 3 : pitch >= 7 ? 2 : pitch >= 3 ? 1 : 0);
    const rounded = side >= 7 ? 1 : 0;
    const image = new ImageData(columns * pitch, Math.max(1, Math.ceil(this.length / columns)) * pitch);
    const [pixels, stride] = [new Uint32Array(image.data.buffer), image.width];
    this.#kinds.forEach((kind, cell) => {
      const corner = Math.floor(cell / columns) * pitch * stride + (cell % columns) * pitch;
      for (let y = 0; y < side; y++) {
        const inset = y === 0 || y === side - 1 ? rounded : 0;
        for (let x = inset; x < side - inset; x++) pixels[corner + y * stride + x] = palette[kind];
      }
    });
    [this.#canvas.width, this.#canvas.height] = [image.width, image.height];
    this.#canvas.getContext("2d")?.putImageData(image, 0, 0);
    [this.#pitch, this.#columns] = [pitch, columns];
    this.#cursor.style.width = this.#cursor.style.height = `${side}px`;
    this.#selected = Math.min(this.#selected, Math.max(0, this.length - 1));
    if (!this.#cursor.hidden) this.#select(this.#selected);
  }

  /** @param {MouseEvent} event */
  #under({ clientX, clientY }) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    const [column, row] = [
      Math.floor((clientX - left) / this.#pitch),
      Math.floor((clientY - top) / this.#pitch),
    ];
    return column < this.#columns ? row * this.#columns + column : -1;
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const row = this.#columns;
    /** @type {Record<string, number | undefined>} */
    const steps = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -row,
      ArrowDown: row,
      Home: -this.length,
      End: this.length,
    };
    const step = steps[event.key];
    if (event.altKey || (step === undefined && event.key !== "Enter" && event.key !== " ")) return;
    event.preventDefault();
    if (step === undefined) this.#open(this.#selected);
    else this.#select(Math.max(0, Math.min(this.length - 1, this.#selected + step)));
  }

  /** @param {number} position @returns {?Cell} */
  #cell(position) {
    if (!this.#placement || position < 0 || position >= this.length) return null;
    const { topics, layouts, partitions } = this.#placement;
    let partition = this.#indexes[position];
    const { health, replicas } = layouts[partitions[partition]];
    const role = replicas.find(([id]) => id === this.#id)?.[1] ?? "behind";
    for (const [topic, length] of topics) {
      if (partition < length) return { topic, partition, health, role };
      partition -= length;
    }
    return null;
  }

  /** @param {number} position */
  #select(position) {
    const cell = this.#cell(position);
    this.#cursor.hidden = !cell;
    this.#onCell(cell);
    if (!cell) return;
    this.#selected = position;
    this.#cursor.style.left = `${(position % this.#columns) * this.#pitch}px`;
    this.#cursor.style.top = `${Math.floor(position / this.#columns) * this.#pitch}px`;
  }

  /** @param {number} position */
  #open(position) {
    const cell = this.#cell(position);
    if (cell) location.hash = whyPartition(cell.topic, cell.partition);
  }
}
