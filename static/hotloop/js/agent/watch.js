// Follows one run on /ws/v1/, through lost connections, and feeds its timeline and the speed panel.

import { Refusal } from "../server/http.js";
import { isEnding } from "../server/socket.js";
import { count } from "../ui/format.js";
import { Timeline } from "./timeline.js";

/** `run` is as the server lists it. One that is yet to start has only its `task`. */
export class Watch {
  /** Whether it waits for the connection to come back. */
  isCutOff = false;
  #parts;
  #request = null;
  #seq = -1;
  #gauge = null;
  #replies = []; // the stats of each
  #stopAsked = false;
  #starting = null; // settles the promise of `start`

  /** `parts` has the `socket`, the listener `onEnd`, and the `speed` panel or null. */
  constructor(run, parts) {
    this.run = run;
    this.#parts = parts;
    this.timeline = new Timeline(run.task);
  }

  /** Resolves once the run has its id, and is refused if it doesn't begin. */
  start(fields) {
    return new Promise((resolve, reject) => {
      this.#starting = { resolve, reject };
      this.#open({ type: "run", task: this.run.task, may_delete: true, ...fields });
    });
  }

  follow() {
    this.#open({ type: "follow", run: this.run.id, after: this.#seq });
  }

  stop() {
    this.#stopAsked = true;
    this.#request.cancel();
    this.timeline.say("Stopping…");
  }

  #open(frame) {
    this.isCutOff = false;
    this.#request = this.#parts.socket.request(frame, (reply) => this.#take(reply));
    if (this.#stopAsked) this.stop();
  }

  #take(frame) {
    if (isEnding(frame)) return this.#end(frame);
    this.#seq = frame.seq;
    if (frame.type === "queued" && !this.run.id) {
      Object.assign(this.run, { id: frame.run, created: new Date().toISOString() });
      this.run.conversation ??= frame.run;
      this.#starting.resolve();
    }
    if (this.#parts.speed) this.#measure(frame);
    this.timeline.take(frame);
  }

  #measure({ type, seq, phase, position, tokens, stats }) {
    const gauge = () => (this.#gauge ??= this.#parts.speed.gauge("Agent"));
    // Stored frames come as fast as they can be read, which is not the model's speed.
    const isLive = seq > this.run.last_seq;
    if (type === "queued" && isLive && position) gauge().queued(position);
    if (type === "delta" && isLive) gauge().add(tokens);
    if (type === "step" && phase === "edit") gauge();
    if (type === "step") this.#endGauge(stats);
    if (stats) this.#replies.push(stats);
  }

  #endGauge(stats) {
    this.#gauge?.end(stats);
    this.#gauge = null;
  }

  #end(frame) {
    this.#endGauge();
    if (!this.run.id) return this.#starting.reject(new Refusal(frame.code, frame.message));
    if (frame.code === "offline") {
      this.isCutOff = true;
      this.timeline.say(this.run.outcome ? "Reconnecting…" : "Reconnecting. The run goes on…");
      return;
    }
    if (frame.stats?.tokens_per_second) {
      const label = `Agent, ${count(frame.stats.attempts, "reply", "replies")}`;
      this.#parts.speed?.showTotal(label, { ...averages(this.#replies), ...frame.stats });
    }
    Object.assign(this.run, { outcome: frame.status ?? frame.code, evidence: frame.evidence });
    this.timeline.end(frame);
    this.#parts.onEnd(frame);
  }
}

/** The figures that a run's `done` lacks, from those of its replies. */
function averages(replies) {
  const sum = (value) => replies.reduce((total, stats) => total + (value(stats) ?? 0), 0);
  const decodeMs = sum((stats) => stats.decode_ms);
  if (!decodeMs || replies.some((stats) => stats.engine === "outside")) return {};
  return {
    passes: sum((stats) => stats.passes),
    first_token_ms: sum((stats) => stats.first_token_ms) / replies.length,
    queue_ms: sum((stats) => stats.queue_ms) / replies.length,
    bandwidth_share: sum((stats) => stats.bandwidth_share * stats.decode_ms) / decodeMs,
  };
}
