// Where a run's time went, as one bar.

import { element, setText } from "../ui/dom.js";
import { duration } from "../ui/format.js";
import { oncePerFrame } from "../ui/pacing.js";

const PARTS = {
  writing: "Writing",
  reading: "Reading",
  tests: "Tests",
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
  #paint = oncePerFrame(() => this.#draw());

  root = element(
    "div",
    { className: "clock", role: "group", ariaLabel: "Where the time went", hidden: true },
    element("div", "clock-bar", ...this.#views.map(({ slice }) => slice)),
    element("ul", "", ...this.#views.map(({ label }) => label)),
  );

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

  #draw() {
    const total = Object.values(this.#ms).reduce((a, b) => a + b);
    this.root.hidden = false;
    for (const { part, time, label, slice } of this.#views) {
      label.hidden = slice.hidden = this.#ms[part] <= LEAST_SHARE * total;
      slice.style.flexGrow = this.#ms[part];
      setText(time, duration(this.#ms[part]));
    }
  }
}
