// The agent's pane: starts and stops runs, and shows the latest or a past one.

import { call, given } from "../server/http.js";
import { byId, element, setText, submitOnEnter, swap } from "../ui/dom.js";
import { moment } from "../ui/format.js";
import { showPane } from "../ui/layout.js";
import { Follower } from "../ui/pacing.js";
import { keepField } from "../ui/storage.js";
import { reporting } from "../ui/toasts.js";
import { Result, outcomeOf } from "./result.js";
import { Watch } from "./watch.js";

const TASK_SHOWN = 40; // characters, in the list of runs

export class AgentPanel {
  #parts;
  #runs = []; // the newest first
  #watches = new Set();
  #results = new WeakMap(); // by run, once it has ended
  #shown = null;
  #isStarting = false;
  #follower = new Follower(byId("run-box"), byId("run-view"));

  /** `parts` has the `workspace`, `editor`, `socket`, `status`, `speed` and `onAccepted`. */
  constructor(parts) {
    const { workspace, socket, status } = parts;
    this.#parts = parts;
    this.#follower.following = false; // the introduction is read from its top
    const example = given.examples[workspace.example];
    keepField(byId("task"), `${workspace.id}.task`, example?.task);
    if (example) {
      setText(byId("intro-title"), example.kind);
      setText(byId("intro-text"), example.summary);
    }
    submitOnEnter(byId("task"));
    byId("task-form").onsubmit = (event) => (event.preventDefault(), this.#start());
    byId("stop-agent").onclick = () => this.#running?.stop();
    byId("past-runs").onchange = ({ target }) => {
      this.#show(this.#watch(this.#runs.find(({ id }) => id === target.value)));
    };
    status.on("change", () => this.#showControls());
    socket.on("change", () => socket.state === "open" && this.catchUp());
    // Another tab may have started a run, or decided on one.
    document.addEventListener("visibilitychange", () => document.hidden || this.catchUp());
    workspace.on("revision", () => this.#results.get(this.#shown?.run)?.isOpen && this.catchUp());
  }

  focus() {
    showPane("agent");
    byId("task").focus();
  }

  /** Learns of the workspace's runs, and follows those that it had lost. */
  async catchUp() {
    const { runs } = await call("GET", this.#parts.workspace.route("runs")).catch(() => ({}));
    for (const run of runs?.toReversed() ?? []) {
      const known = this.#runs.find(({ id }) => id === run.id);
      const { last_seq, outcome, evidence } = run;
      if (known) {
        Object.assign(known, { last_seq }, !known.outcome && { outcome, evidence });
        if (this.#results.has(known)) this.#results.get(known).takeDecisions(run.decisions);
        else known.decisions = run.decisions;
      } else if (!this.#running || this.#running.run.id) {
        this.#runs.unshift(run);
      }
    }
    for (const watch of this.#watches) if (watch.isCutOff) watch.follow();
    const [latest] = this.#runs;
    if (latest && (!this.#shown || (!latest.outcome && !this.#running)))
      this.#show(this.#watch(latest));
    this.#showControls();
  }

  /** The run that Stop means: the one in sight, or else any that goes on. */
  get #running() {
    return [this.#shown, ...this.#watches].find((watch) => watch && !watch.run.outcome);
  }

  #start = reporting(async () => {
    if (this.#running || this.#isStarting || byId("run-agent").disabled) return;
    const { workspace } = this.#parts;
    this.#isStarting = true;
    await workspace.flush().finally(() => (this.#isStarting = false));
    const watch = this.#newWatch({ task: byId("task").value, last_seq: -1, decisions: {} });
    watch.start(workspace.id);
    this.#show(watch);
    showPane("agent");
  });

  #watch(run) {
    let watch = [...this.#watches].find((one) => one.run === run);
    if (!watch) (watch = this.#newWatch(run)).follow();
    return watch;
  }

  #newWatch(run) {
    const onStart = () => (this.#runs.unshift(run), this.#showControls());
    const watch = new Watch(run, {
      ...this.#parts,
      onStart,
      onEnd: (frame) => this.#ended(watch, frame),
    });
    this.#watches.add(watch);
    return watch;
  }

  #ended(watch, frame) {
    const result = new Result(watch.run, frame, this.#parts);
    this.#results.set(watch.run, result);
    if (result.hasChanges || frame.status === "answered") watch.timeline.fold();
    if (frame.type === "done" && frame.status !== "cancelled") watch.timeline.dropReply();
    watch.timeline.end(result.root);
    setText(byId("announcer"), `${result.title}. ${frame.message}`);
    this.#showControls();
  }

  #show(watch) {
    // A run that has ended can be read again from the server, so only one is held.
    if (this.#shown?.hasEnded && this.#shown !== watch) this.#watches.delete(this.#shown);
    this.#shown = watch;
    this.#follower.following = true;
    byId("intro").hidden = true;
    byId("run-view").replaceChildren(watch.timeline.root);
    byId("run-clock").replaceChildren(watch.timeline.clock.root);
    this.#showControls();
  }

  #showControls() {
    const [start, stop, list] = ["run-agent", "stop-agent", "past-runs"].map(byId);
    start.disabled = Boolean(this.#parts.status.sandboxProblem);
    const outside = this.#parts.status.outsideModel;
    byId("outside-model").hidden = !outside;
    if (outside) setText(byId("outside-name"), `${outside.name} at ${outside.host}`);
    if (this.#running) swap(stop, start);
    else swap(start, stop);
    byId("agent-tab").classList.toggle("working", Boolean(this.#running));
    const labels = this.#runs.map(describe);
    if (labels.join("") !== list.textContent) {
      list.replaceChildren(
        ...labels.map((label, at) => element("option", { value: this.#runs[at].id }, label)),
      );
    }
    const id = this.#shown?.run.id ?? "";
    if (list.value !== id) list.value = id;
    list.hidden = !labels.length;
  }
}

function describe({ outcome, evidence, task, created }, at, runs) {
  const state = outcome ? (outcomeOf(outcome, evidence)?.[0] ?? "Failed") : "Running";
  const brief = task.length > TASK_SHOWN ? `${task.slice(0, TASK_SHOWN)}…` : task;
  return [`Run ${runs.length - at}`, state, brief, moment(created)].filter(Boolean).join(" · ");
}
