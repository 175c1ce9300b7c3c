// What a turn's time bought: a bar of where it went, and the tries that were thrown away.

import { element, setText } from "../ui/dom.js";
import { count, duration, rate, whole } from "../ui/format.js";
import { oncePerFrame } from "../ui/pacing.js";

const PARTS = {
  reading: "Reading",
  writing: "Writing",
  tests: "Testing",
  queue: "Queue",
  other: "Other",
};
const HINTS = {
  writing: "The model wrote its replies",
  reading: "The model read its prompts, up to each first token",
  tests: "The sandbox started and ran the tests and commands",
  queue: "The model was busy with other requests",
  other: "Planning and checking",
};
// By phase, the part that gets what a reply's figures leave of the step's time.
const REST = { edit: "writing", inspect: "tests", run: "tests", test: "tests" };
const LEAST_SHARE = 0.005; // a smaller part is not listed

export class Clock {
  #ms = Object.fromEntries(Object.keys(PARTS).map((part) => [part, 0]));
  #views = Object.entries(PARTS).map(([part, name]) => {
    const time = element("b");
    const label = element("li", { className: part, title: HINTS[part] }, `${name} `, time);
    return { part, time, label, slice: element("i", part) };
  });
  #totals = element("p", "totals");
  #paint = oncePerFrame(() => this.#draw());

  root = element(
    "div",
    { className: "clock", role: "group", ariaLabel: "Where the time went", hidden: true },
    element("div", "clock-bar", ...this.#views.map(({ slice }) => slice)),
    element("ul", "", ...this.#views.map(({ label }) => label)),
    this.#totals,
  );

  /** Adds the run's `stats`, if it has any, and its tries as `Tries.settle` counts them. */
  end(stats, { made, thrown, ahead }) {
    if (!stats) return;
    const { elapsed_ms, output_tokens, tokens_per_second } = stats;
    this.#ms.other += Math.max(0, elapsed_ms - this.#total); // what no step was sent for
    this.#paint();
    const speed = tokens_per_second ? ` at ${rate(tokens_per_second)}` : "";
    const lost = thrown.length + ahead;
    const untested = ahead ? ` (${whole(ahead)} written ahead, and not needed)` : "";
    const fate = lost ? `${whole(lost)} thrown away${untested}` : "none thrown away";
    const parts = [
      duration(elapsed_ms),
      output_tokens && count(output_tokens, "token") + speed,
      made && `${count(made + ahead, "try", "tries")}, ${fate}`,
    ];
    setText(this.#totals, parts.filter(Boolean).join(" · "));
  }

  add({ phase, elapsed_ms: ms, stats }) {
    let left = ms;
    const spend = (part, most) => {
      const share = Math.min(left, most ?? 0);
      this.#ms[part] += share;
      left -= share;
    };
    spend("queue", stats?.queue_ms);
    spend("reading", stats?.first_token_ms);
    spend("writing", stats?.decode_ms);
    spend(REST[phase] ?? "other", left);
    this.#paint();
  }

  get #total() {
    return Object.values(this.#ms).reduce((a, b) => a + b);
  }

  #draw() {
    const total = this.#total;
    this.root.hidden = !total;
    for (const { part, time, label, slice } of this.#views) {
      label.hidden = slice.hidden = this.#ms[part] <= LEAST_SHARE * total;
      slice.style.flexGrow = this.#ms[part];
      setText(time, duration(this.#ms[part]));
    }
  }
}
