// One run's frames as a timeline: what the agent found, its plan, and each step or try.

import { element, setText } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { GROUP_BLOCKS, Rows } from "../ui/lines.js";
import { Clock } from "./clock.js";
import { StepEntry, TryEntry } from "./entries.js";
import { Tries } from "./tries.js";
import { bringsChange } from "./trust.js";

const WORKING = "Working…";
const TESTING = "Running the tests…";
const READING = "The model is reading…";
// What follows each phase in a run without a task. With one, the model chooses.
const NEXT = { inspect: "Planning…", plan: READING, edit: TESTING, test: READING };
// Entries that come faster than this would only flash, so each opens once it has lasted so long.
const GLIMPSE_MS = 150;

export class Timeline {
  #clock = new Clock();
  #tries = new Tries();
  #count = 0; // of the entries
  #summary = element("summary", "", "Steps");
  #entries = new Rows(element("div", "entries"), GROUP_BLOCKS);
  #steps = element("details", { className: "steps", open: true }, this.#summary);
  #doing = element("p", "doing", "Starting…");
  #hasTask;
  #reply = null; // the entry of the reply that no step has followed yet
  #try = null; // that of the latest edit
  #unfolded = [];
  #addedAt = -Infinity;

  constructor(task) {
    this.#hasTask = Boolean(task.trim());
    this.#steps.append(this.#entries.root);
    this.root = element("div", "timeline", this.#steps, this.#doing, this.#clock.root);
    this.#showCount(0);
  }

  take(frame) {
    if (frame.type === "queued") {
      const first = this.#hasTask ? WORKING : TESTING;
      this.say(frame.position ? `Waiting behind ${count(frame.position, "run")}…` : first);
    } else if (frame.type === "delta") {
      this.#tries.sawReply(frame.attempt);
      this.#replyFor(frame.attempt, frame.place).write(frame.text);
      this.say("The model is writing…");
    } else if (frame.type === "step") {
      this.#step(frame);
    }
  }

  say(doing) {
    setText(this.#doing, doing);
  }

  /** Takes the run's ending. */
  end(frame) {
    this.#doing.remove();
    this.#reply?.mark("void");
    if (this.#reply && frame.type === "done" && frame.status !== "cancelled") {
      this.#reply.root.remove(); // no step followed it, and the result says the same
      this.#showCount(-1);
    }
    const tries = this.#tries.settle(bringsChange(frame.status) ? frame.diff : "", frame);
    for (const entry of tries.thrown) entry.throwAway();
    this.#clock.end(frame.stats, tries);
  }

  /** Puts the steps away behind their count. */
  fold() {
    this.#steps.open = false;
    this.#foldEntries();
  }

  #foldEntries() {
    for (const entry of this.#unfolded.splice(0)) entry.unfold(false);
  }

  #showCount(more) {
    this.#count += more;
    this.#steps.hidden = !this.#count;
    setText(this.#summary, count(this.#count, "step"));
  }

  #step(step) {
    const { phase, ok, attempt } = step;
    this.#clock.add(step);
    const next = phase === "edit" && !ok ? READING : NEXT[phase];
    this.say((!this.#hasTask && next) || WORKING);
    const isOfTry = this.#try?.attempt === attempt;
    if (phase === "edit") {
      if (!isOfTry) [this.#try, this.#reply] = [this.#replyFor(attempt, ""), null];
      this.#try.edited(step);
      if (this.#hasTask) (this.#try.relabel("Edit"), this.#try.retitle(step.summary));
    } else if (phase === "test" && isOfTry) {
      this.#try.tested(step);
    } else {
      this.#add(new StepEntry(step), this.#reply?.attempt <= attempt);
    }
    this.#tries.sawStep(step, this.#try);
  }

  #replyFor(attempt, place) {
    if (this.#reply?.attempt !== attempt) {
      if (this.#try && !this.#hasTask) this.#foldEntries();
      const entry = new TryEntry(this.#hasTask ? "Reply" : `Try ${attempt}`, attempt, place);
      if (this.#hasTask) this.#try?.unfold(false);
      this.#add(entry, Boolean(this.#reply));
      this.#reply = entry;
    }
    return this.#reply;
  }

  /** A reply that only chose what to do gives its place to the entry that came of it. */
  #add(entry, replacesReply) {
    if (replacesReply) {
      this.#reply.root.replaceWith(entry.root);
      this.#reply = null;
    } else {
      this.#entries.add(entry.root);
      this.#showCount(1);
    }
    if (!this.#steps.open) return;
    this.#unfolded.push(entry);
    const now = performance.now();
    entry.unfold(true, now - this.#addedAt < GLIMPSE_MS ? GLIMPSE_MS : 0);
    this.#addedAt = now;
  }
}
