// The speed panel. While a reply streams it shows what reaches this page, and at the reply's end
// the worker's own figures.

import { byId, setText } from "../ui/dom.js";
import { duration, figure, whole } from "../ui/format.js";
import { Curve } from "./curve.js";
import { Meter } from "./meter.js";

const NONE = "–";
const REDRAW_MS = 100; // digits that change faster can't be read

export class SpeedPanel {
  #curve = new Curve();
  #live = null; // the reply that is streaming: its label and meter
  #final = null; // the last that ended: its label and stats
  #waiting = new Map(); // each queued request's position
  #status;
  #timer = 0;

  constructor(status) {
    this.#status = status;
    status.on("change", () => this.#redraw());
  }

  /** For one reply. Call its `end` however that ends, with `stats` if there are any. */
  gauge(label) {
    const reply = { label, meter: new Meter() };
    return {
      queued: (position) => {
        this.#waiting.set(reply, position);
        this.#redraw();
      },
      add: (tokens) => {
        reply.meter.add(tokens);
        this.#waiting.delete(reply);
        this.#live = reply;
        this.#redraw();
      },
      end: (stats) => {
        this.#waiting.delete(reply);
        if (this.#live === reply) this.#live = null;
        // A reply of one token has no rate, and shouldn't wipe the figures of one that had.
        if (stats?.tokens_per_second) {
          this.#final = { label, stats };
          this.#curve.add(stats.tokens_per_second);
        }
        this.#redraw();
      },
    };
  }

  /** The figures of several replies together, which have each had their place on the curve. */
  showTotal(label, stats) {
    this.#final = { label, stats };
    this.#redraw();
  }

  #redraw() {
    this.#timer ||= setTimeout(() => {
      this.#timer = 0;
      this.#draw();
    }, REDRAW_MS);
  }

  #draw() {
    const meter = this.#live?.meter.rate ? this.#live.meter : null;
    const stats = this.#final?.stats ?? {};
    const rate = meter?.rate ?? stats.tokens_per_second;
    if (meter) this.#curve.add(rate);
    this.#curve.draw();
    byId("speed").dataset.state = meter ? "live" : rate ? "measured" : "idle";
    show("rate-number", rate, figure);
    const tokens = meter?.tokens ?? stats.output_tokens;
    const label = meter ? `${this.#live.label}, live` : this.#final?.label;
    setText(
      byId("rate-source"),
      label ? `${label} · ${whole(tokens)} tokens` : "Nothing written yet",
    );

    // Only the worker knows these, so they stay as they were, dimmed, until this reply ends.
    show("first-token", stats.first_token_ms, duration);
    const perPass = stats.passes ? stats.output_tokens / stats.passes : null;
    show("per-pass", perPass, (n) => n.toFixed(1));
    show("bandwidth", stats.bandwidth_share, (share) => `${whole(100 * share)}%`);
    byId("bandwidth-bar").style.width = `${Math.min(100, 100 * (stats.bandwidth_share ?? 0))}%`;
    setText(byId("queue"), this.#queue(stats));
    this.#drawMachine(this.#status.worker ?? stats);
  }

  #queue(stats) {
    if (!this.#waiting.size && this.#status.isQueueFull) return "Full";
    if (!this.#waiting.size) return stats.queue_ms >= 50 ? duration(stats.queue_ms) : "No wait";
    const ahead = Math.min(...this.#waiting.values());
    return ahead ? `${whole(ahead)} ahead` : "Next";
  }

  #drawMachine({ engine, engine_reason, device, dtype, kv_dtype, model }) {
    const cache = kv_dtype === "fp8" && "fp8 KV";
    show("model", model, (name) => name.split("/").findLast(Boolean));
    show("engine", engine, (name) => [name, dtype, cache].filter(Boolean).join(", "));
    show("device", device, String);
    byId("model").title = model ?? "";
    byId("engine").title = engine_reason ?? "";
    byId("device").title = device ?? "";
  }
}

function show(id, value, format) {
  setText(byId(id), value === null || value === undefined ? NONE : format(value));
}
