// The speed strip. While a reply streams it shows what reaches this page, and at the end the
// worker's own figures.

import { byId, setText } from "./page.js";

const NONE = "–";

/** One decimal below 100, and none from there on. */
function figure(value) {
  const digits = value < 100 ? 1 : 0;
  return value.toLocaleString("en", {
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
  });
}

export const formatRate = (rate) => `${figure(rate)} tokens/s`;

const formatTime = (ms) => (ms < 1000 ? `${figure(ms)} ms` : `${figure(ms / 1000)} s`);

/** Counts one request's tokens as they arrive. */
export class Meter {
  tokens = 0;
  firstTokenMs = null;
  rate = null;
  #sentAt = performance.now();
  #first = null;

  add(tokens) {
    const now = performance.now();
    this.tokens += tokens;
    if (this.#first === null) {
      this.#first = { at: now, tokens };
      this.firstTokenMs = now - this.#sentAt;
    } else if (now - this.#first.at >= 10) {
      // Over a shorter time, two batches that arrive together would make any figure at all.
      this.rate = (1000 * (this.tokens - this.#first.tokens)) / (now - this.#first.at);
    }
  }
}

export class SpeedPanel {
  #worker = null;

  showWorker(worker) {
    if (JSON.stringify(worker) === JSON.stringify(this.#worker)) return;
    this.#worker = worker;
    this.#showMachine(worker);
  }

  showLive(meter) {
    this.#show(true, meter.rate, meter.firstTokenMs, meter.tokens, null);
  }

  showFinal(stats) {
    const { tokens_per_second, first_token_ms, output_tokens, bandwidth_share } = stats;
    this.#show(false, tokens_per_second, first_token_ms, output_tokens, bandwidth_share);
    if (stats.passes) setText(byId("per-pass"), figure(output_tokens / stats.passes));
    if (stats.engine) this.#showMachine(stats);
  }

  clear() {
    this.#show(false, null, null, null, null);
  }

  #show(live, rate, firstTokenMs, tokens, share) {
    byId("speed").dataset.live = live;
    byId("rate").classList.toggle("unknown", rate === null);
    setText(byId("rate-number"), rate === null ? NONE : figure(rate));
    setText(byId("first-token"), firstTokenMs === null ? NONE : formatTime(firstTokenMs));
    setText(byId("tokens"), tokens === null ? NONE : tokens.toLocaleString("en"));
    setText(byId("per-pass"), NONE);
    setText(byId("bandwidth"), share === null ? NONE : `${Math.round(100 * share)}%`);
    byId("bandwidth-meter").value = share ?? 0;
  }

  #showMachine({ engine, device, model }) {
    setText(byId("engine"), engine);
    setText(byId("device"), device);
    setText(byId("model"), model);
    byId("engine").title = engine === this.#worker?.engine ? this.#worker.engine_reason : "";
  }
}
