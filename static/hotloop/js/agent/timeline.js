// One run's frames as a timeline: what the agent found, its plan, and each step or try.

import { element, setText } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { Rows } from "../ui/lines.js";
import { Clock } from "./clock.js";
import { StepEntry, TryEntry } from "./entries.js";

const WORKING = "Working…";
const TESTING = "Running the tests…";
const READING = "The model is reading…";
// What follows each phase in a run without a task. With one, the model chooses.
const NEXT = { inspect: "Planning…", plan: READING, edit: TESTING, test: READING };

export class Timeline {
  clock = new Clock();
  #entries = new Rows(element("div", "entries"));
  #doing = element("p", "doing", "Starting…");
  #hasTask;
  #reply = null; // the entry of the reply that no step has followed yet
  #try = null; // that of the latest edit
  #unfolded = [];

  constructor(task) {
    this.#hasTask = Boolean(task.trim());
    const heading = element("p", "task", task.trim() || "Make the tests pass");
    this.root = element("div", "timeline", heading, this.#entries.root, this.#doing);
  }

  take(frame) {
    if (frame.type === "queued") {
      const first = this.#hasTask ? WORKING : TESTING;
      this.say(frame.position ? `Waiting behind ${count(frame.position, "run")}…` : first);
    } else if (frame.type === "delta") {
      this.#replyFor(frame.attempt, frame.place).write(frame.text);
      this.say("The model is writing…");
    } else if (frame.type === "step") {
      this.#step(frame);
    }
  }

  say(doing) {
    setText(this.#doing, doing);
  }

  end(result) {
    this.#reply?.mark("void");
    this.#doing.replaceWith(result);
  }

  /** Closes what was opened for watching, when the result says the same. */
  fold() {
    for (const entry of this.#unfolded.splice(0)) entry.unfold(false);
  }

  /** Removes the last reply, if no step followed it, when the result says the same. */
  dropReply() {
    this.#reply?.root.remove();
  }

  #step(step) {
    const { phase, ok, attempt } = step;
    this.clock.add(step);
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
  }

  #replyFor(attempt, place) {
    if (this.#reply?.attempt !== attempt) {
      if (this.#try && !this.#hasTask) this.fold();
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
    }
    this.#unfolded.push(entry);
    entry.unfold(true);
  }
}
