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
  tests: "The sandbox started and ran the tests",
  queue: "The model was busy with other requests",
  other: "Planning and checking",
};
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
    if (phase === "edit") {
      const queue = Math.min(ms, stats?.queue_ms ?? 0);
      const reading = Math.min(ms - queue, stats?.first_token_ms ?? 0);
      this.#ms.queue += queue;
      this.#ms.reading += reading;
      this.#ms.writing += ms - queue - reading;
    } else {
      this.#ms[phase === "inspect" || phase === "test" ? "tests" : "other"] += ms;
    }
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
