// One run's frames as a timeline: what the agent found, its plan, and each try.

import { element, setText } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { Rows } from "../ui/lines.js";
import { Clock } from "./clock.js";
import { StepEntry, TryEntry } from "./entries.js";

const NEXT = {
  inspect: "Planning…",
  plan: "The model is reading…",
  edit: "Running the tests…",
  test: "The model is reading…",
  revise: "Working…",
};

export class Timeline {
  clock = new Clock();
  #entries = new Rows(element("div", "entries"));
  #doing = element("p", "doing", "Starting…");
  #try = null;
  #unfolded = [];

  constructor(task) {
    const heading = element("p", "task", task.trim() || "Make the tests pass");
    this.root = element("div", "timeline", heading, this.#entries.root, this.#doing);
  }

  take(frame) {
    if (frame.type === "queued") {
      this.say(frame.position ? `Waiting behind ${count(frame.position, "run")}…` : NEXT.edit);
    } else if (frame.type === "delta") {
      this.#tryFor(frame.attempt, frame.place).write(frame.text);
      this.say("The model is writing…");
    } else if (frame.type === "step") {
      this.#step(frame);
    }
  }

  say(doing) {
    setText(this.#doing, doing);
  }

  end(result) {
    if (this.#try?.root.dataset.tone === "busy") this.#try.mark("void");
    this.#doing.replaceWith(result);
  }

  /** Closes what was opened for watching, when the result says the same. */
  fold() {
    for (const entry of this.#unfolded.splice(0)) entry.unfold(false);
  }

  #step(step) {
    this.clock.add(step);
    this.say(step.phase === "edit" && !step.ok ? NEXT.plan : (NEXT[step.phase] ?? NEXT.revise));
    if (step.phase === "edit") this.#tryFor(step.attempt, "").edited(step);
    else if (step.phase === "test") this.#tryFor(step.attempt, "").tested(step);
    else this.#add(new StepEntry(step));
  }

  #tryFor(attempt, place) {
    if (this.#try?.attempt !== attempt) {
      if (this.#try) this.fold();
      this.#try = new TryEntry(attempt, place);
      this.#add(this.#try);
    }
    return this.#try;
  }

  #add(entry) {
    this.#entries.add(entry.root);
    this.#unfolded.push(entry);
    entry.unfold(true);
  }
}
