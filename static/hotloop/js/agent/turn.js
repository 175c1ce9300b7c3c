// One turn of a conversation: what was asked, the agent's work, and its result.
// A turn that has ended is only a line until it is opened, so a long conversation stays light.

import { button, byId, element, icon, setText } from "../ui/dom.js";
import { moment } from "../ui/format.js";
import { resultView } from "./result.js";
import { Review } from "./review.js";
import { decisionsOf } from "./runs.js";
import { bringsChange, trustIn } from "./trust.js";
import { Watch } from "./watch.js";

/** What was asked, for a task that may be empty. */
export const wordsOf = (task) => task.trim() || "Make the tests pass.";

/** The task that steers a stopped run: all that it was asked, and then the new words. */
export const steered = (run, words) => `${wordsOf(run.task)}\n\n${words}`;

export class Turn {
  review = null;
  #parts;
  #watch = null;
  #wasRunning;
  #onEnd;
  #ended = new Promise((resolve) => (this.#onEnd = resolve));
  #isUndone = false;
  #back = button(icon("back"), () => this.#parts.onGoBack(this), "quiet back");
  #title = element("b");
  #fate = element("span");
  #line = button(icon("chevron"), () => this.unfold(this.#body.hidden), "quiet turn-line");
  #body = element("div", { className: "turn-body", hidden: true });

  /** `parts` has what `Watch` and `Review` take, and `onGoBack`, `onResult` and `onChange`. */
  constructor(run, previous, parts) {
    this.run = run;
    this.#parts = parts;
    this.#wasRunning = !run.outcome;
    const lead = previous?.outcome === "cancelled" ? steered(previous, "") : null;
    const isSteering = lead !== null && run.task.startsWith(lead);
    const words = isSteering ? run.task.slice(lead.length) : wordsOf(run.task);
    const asked = element(
      "div",
      { className: "asked", title: run.created ? moment(run.created) : "" },
      isSteering && element("small", "", "Added to the request above"),
      element("p", "task", words),
    );
    this.#back.append("Go back");
    this.#back.title = "Go back to how things were before this turn";
    this.#line.append(this.#title, this.#fate);
    this.#line.ariaExpanded = false;
    const bar = element("div", "turn-bar", this.#line, this.#back);
    this.root = element("article", "turn", asked, bar, this.#body);
  }

  get isRunning() {
    return !this.run.outcome;
  }

  /** Starts the run. Resolves once it has its id, and is refused if it doesn't begin. */
  start(fields) {
    const started = this.#newWatch().start(fields);
    this.unfold(true);
    return started;
  }

  /** Resolves once the run has ended. */
  stop() {
    this.#watch.stop();
    return this.#ended;
  }

  /** Shows or hides the work and the result, which are read from the server the first time. */
  unfold(isOpen) {
    this.#body.hidden = !isOpen;
    this.#line.ariaExpanded = isOpen;
    if (!isOpen || this.#watch) return;
    this.#newWatch().follow();
    this.#loadChange(); // beside the frames, if the run has ended already
  }

  foldSteps() {
    this.#watch?.timeline.fold();
  }

  /** Follows the run again, if the connection was lost. */
  resume() {
    if (this.#watch?.isCutOff) this.#watch.follow();
  }

  /** Shows the run as it is now listed. Going back has to wait while the agent `isBusy`. */
  update(isBusy) {
    const { outcome, evidence, undone } = this.run;
    const { title, tone } = outcome ? trustIn(outcome, evidence) : { title: "Working", tone: "" };
    setText(this.#title, title);
    setText(this.#fate, this.#describeFate());
    this.#title.className = undone ? "" : tone;
    this.#back.hidden = Boolean(undone);
    this.#back.disabled = isBusy;
    this.root.classList.toggle("undone", Boolean(undone));
    if (undone && !this.#isUndone) this.unfold(false);
    this.#isUndone = undone;
    this.review?.update();
  }

  #describeFate() {
    if (this.run.undone) return "Taken back";
    if (!bringsChange(this.run.outcome)) return "";
    const made = new Set(decisionsOf(this.run));
    if (!made.size) return "Not accepted yet";
    if (!made.has("accepted")) return "Rejected";
    return made.size > 1 || this.review?.waiting ? "Partly accepted" : "Accepted";
  }

  #newWatch() {
    const { socket, speed, runs } = this.#parts;
    // The speed panel is about the latest work, and not about an old turn that is read again.
    const isLatest = this.#wasRunning || this.run === runs.all.at(-1);
    const onEnd = (frame) => this.#end(frame);
    this.#watch = new Watch(this.run, { socket, speed: isLatest ? speed : null, onEnd });
    if (!this.#wasRunning) this.foldSteps();
    this.#body.append(this.#watch.timeline.root);
    return this.#watch;
  }

  #loadChange() {
    if (bringsChange(this.run.outcome)) this.review ??= new Review(this.run, this.#parts);
  }

  #end(frame) {
    const { status, message } = frame;
    this.#loadChange();
    if (this.review || status === "answered") this.foldSteps();
    const result = this.#body.appendChild(resultView(frame, this.review?.root));
    this.#parts.onResult(this, result);
    const { title } = trustIn(this.run.outcome, this.run.evidence);
    if (this.#wasRunning) setText(byId("announcer"), `${title}. ${message}`);
    this.#onEnd();
    this.#parts.onChange();
  }
}
