// The agent's pane: one conversation of the workspace, and the field that adds a turn to it.

import { Refusal, given } from "../server/http.js";
import { byId, element, setText, submitOnEnter, swap } from "../ui/dom.js";
import { count, whole } from "../ui/format.js";
import { showPane } from "../ui/layout.js";
import { oneAtATime } from "../ui/once.js";
import { Follower } from "../ui/pacing.js";
import { keepField, recall, remember } from "../ui/storage.js";
import { reporting, toast } from "../ui/toasts.js";
import { Decider } from "./deciding.js";
import { goBack } from "./going_back.js";
import { offerFiles } from "./mentions.js";
import { Runs } from "./runs.js";
import { trustIn } from "./trust.js";
import { Turn, steered, wordsOf } from "./turn.js";

const OPEN_TURNS = 3; // the latest of a conversation that is opened
const TITLE_CHARACTERS = 60;
const PLACEHOLDERS = {
  first: "Ask for a change, or about the project. @ names a file. Left empty: make the tests pass.",
  next: "Follow up. @ names a file.",
  running: "Add a correction, and the agent starts over with it.",
};

export class AgentPanel {
  #parts;
  #runs;
  #turns = []; // of the conversation in sight
  #started = null; // the turn that this page started last, which is made before its run is listed
  #conversation = null; // its id, or null for one that has not begun
  #choice; // a conversation that was picked, and the run that was the newest then
  #field = byId("task");
  #setField;
  #follower = new Follower(byId("run-box"), byId("run-view"));

  /** `parts` has the `workspace`, `editor`, `socket`, `status`, `speed` and `onFilesChanged`. */
  constructor(parts) {
    const { workspace, editor, socket, status } = parts;
    const runs = (this.#runs = new Runs(workspace));
    this.#parts = {
      ...parts,
      runs,
      decider: new Decider({ workspace, editor, runs }),
      onChange: () => this.#show(),
      // A long change is read from its top, where it says how far to trust it.
      onResult: (turn, top) => turn === this.#turns.at(-1) && (this.#follower.limit = top),
      onGoBack: (turn) => this.#goBack(turn),
    };
    this.#choice = recall(`${workspace.id}.conversation`);
    this.#follower.following = false; // the introduction is read from its top
    const example = given.examples[workspace.example];
    this.#setField = keepField(this.#field, `${workspace.id}.task`, example?.task);
    if (example) {
      setText(byId("intro-title"), example.kind);
      setText(byId("intro-text"), example.summary);
    }
    this.#listenToControls();
    runs.on("change", () => this.#show());
    status.on("change", () => this.#showControls());
    socket.on("change", () => socket.state === "open" && this.catchUp());
    workspace.on("revision", () => runs.isBehind && this.catchUp());
    document.addEventListener("visibilitychange", () => document.hidden || this.catchUp());
  }

  focus() {
    showPane("agent");
    this.#field.focus();
  }

  /** Learns of the workspace's runs, and follows those that it had lost. */
  async catchUp() {
    await this.#runs.load().catch((error) => error.name === "Refusal" || Promise.reject(error));
    for (const turn of this.#turns) turn.resume();
  }

  /** Asks for something on the person's behalf. While the agent works, it only fills the field. */
  ask(task) {
    if (this.#running) {
      this.#setField([this.#field.value.trim(), task].filter(Boolean).join("\n\n"));
      this.#showControls();
      toast("The agent is at work. Send this now to steer it, or wait until it has finished.");
    } else {
      this.#send(task);
    }
    this.focus();
  }

  get #running() {
    return this.#turns.findLast((turn) => turn.isRunning);
  }

  #listenToControls() {
    offerFiles(this.#field, byId("mentions"), this.#parts.workspace);
    submitOnEnter(this.#field);
    this.#field.addEventListener("input", () => this.#showControls());
    byId("task-form").onsubmit = (event) => {
      event.preventDefault();
      const typed = this.#field.value;
      // A stray Enter in a conversation shouldn't start work. The button says what it does.
      if (typed.trim() || (!this.#running && (event.submitter || !this.#turns.length))) {
        this.#send(typed, () => this.#clearField(typed));
      }
    };
    byId("stop-agent").onclick = () => this.#running?.stop();
    byId("conversations").onchange = ({ target }) => this.#choose(target.value || null);
    byId("new-conversation").onclick = () => (this.#choose(null), this.focus());
    byId("review-next").onclick = () => {
      const turn = this.#turns.findLast(({ review }) => review?.waiting);
      turn.unfold(true);
      turn.review.focusNext();
    };
  }

  /** Starts a turn. One that is running is stopped first, and its task is taken over. */
  #send = reporting(
    oneAtATime(async (words, onStart) => {
      const { workspace, status } = this.#parts;
      if (status.sandboxProblem) return;
      const [running, turns] = [this.#running, this.#turns];
      checkLength(running ? steered(running.run, words) : words);
      await workspace.flush();
      await running?.stop();
      const previous = turns.at(-1)?.run;
      const task = running?.run.outcome === "cancelled" ? steered(running.run, words) : words;
      const unreviewed = { decisions: {}, undone: false };
      const run = { task, conversation: previous?.conversation, last_seq: -1, ...unreviewed };
      const turn = (this.#started = new Turn(run, previous, this.#parts));
      const continues = turns.findLast(({ isRunning }) => !isRunning)?.run.id;
      await this.#runs.add(run, turn.start({ workspace: workspace.id, continues }));
      onStart?.();
      for (const earlier of turns) earlier.foldSteps();
      this.#follower.following = true;
      this.#show();
    }),
  );

  /** Takes what was sent out of the field, and leaves what has been typed there since. */
  #clearField(sent) {
    if (this.#field.value.startsWith(sent)) this.#setField(this.#field.value.slice(sent.length));
  }

  #goBack = reporting(
    oneAtATime(async ({ run }) => {
      const areFilesChanged = await goBack(run, this.#parts);
      if (areFilesChanged === null) return;
      if (!this.#field.value.trim()) this.#setField(run.task);
      if (areFilesChanged) this.#parts.onFilesChanged();
      setText(byId("announcer"), `Went back to before: ${wordsOf(run.task)}`);
      this.focus();
    }),
  );

  #choose(conversation) {
    this.#choice = { conversation, newest: this.#runs.all.at(-1)?.id };
    remember(`${this.#parts.workspace.id}.conversation`, this.#choice);
    this.#show();
  }

  /** Shows the newest run's conversation, unless another has been picked since that run began. */
  #show() {
    const newest = this.#runs.all.at(-1);
    const isChosen = newest && this.#choice?.newest === newest.id;
    const conversation = isChosen ? this.#choice.conversation : (newest?.conversation ?? null);
    const runs = this.#runs.of(conversation);
    const known = new Map([this.#started, ...this.#turns].map((turn) => [turn?.run, turn]));
    const turns = runs.map((run, at) => known.get(run) ?? this.#newTurn(runs, at));
    const isLonger = this.#turns.every((turn, at) => turn === turns[at]);
    if (!isLonger) byId("run-view").replaceChildren();
    byId("run-view").append(...turns.slice(isLonger ? this.#turns.length : 0).map((t) => t.root));
    if (conversation !== this.#conversation) this.#follower.following = turns.length > 0;
    if (turns.at(-1) !== this.#turns.at(-1)) this.#follower.limit = null;
    [this.#conversation, this.#turns] = [conversation, turns];
    byId("intro").hidden = turns.length > 0;
    const isBusy = Boolean(this.#running);
    for (const turn of turns) turn.update(isBusy);
    this.#showConversations();
    this.#showWaiting();
    this.#showControls();
  }

  #newTurn(runs, at) {
    const turn = new Turn(runs[at], runs[at - 1], this.#parts);
    if (turn.isRunning || (at >= runs.length - OPEN_TURNS && !turn.run.undone)) turn.unfold(true);
    return turn;
  }

  #showConversations() {
    const list = byId("conversations");
    const all = Map.groupBy(this.#runs.all.toReversed(), (run) => run.conversation);
    const options = [...all].map(([value, runs]) => element("option", { value }, describe(runs)));
    if (!this.#turns.length) options.unshift(element("option", { value: "" }, "New conversation"));
    if (options.map((one) => one.textContent).join("") !== list.textContent) {
      list.replaceChildren(...options);
    }
    const value = this.#turns.length ? this.#conversation : "";
    if (list.value !== value) list.value = value;
    byId("conversation-bar").hidden = !all.size;
    byId("new-conversation").disabled = !this.#turns.length;
  }

  #showControls() {
    const [start, steer, stop] = ["run-agent", "steer-agent", "stop-agent"].map(byId);
    const { sandboxProblem, outsideModel } = this.#parts.status;
    const isRunning = Boolean(this.#running);
    start.disabled = Boolean(sandboxProblem);
    if (isRunning) swap(stop, start);
    else swap(start, stop);
    const isSteering = isRunning && Boolean(this.#field.value.trim());
    if (!isSteering && document.activeElement === steer) this.#field.focus();
    steer.hidden = !isSteering;
    const stage = isRunning ? "running" : this.#turns.length ? "next" : "first";
    this.#field.placeholder = PLACEHOLDERS[stage];
    byId("task-form").dataset.stage = stage;
    byId("agent-tab").classList.toggle("working", isRunning);
    byId("outside-model").hidden = !outsideModel;
    if (outsideModel) setText(byId("outside-name"), `${outsideModel.name} at ${outsideModel.host}`);
  }

  /** A long change pushes its result's title out of sight, so the title is repeated here. */
  #showWaiting() {
    const turns = this.#turns.filter(({ review }) => review?.waiting);
    const changes = turns.reduce((sum, { review }) => sum + review.waiting, 0);
    const trust = turns.length === 1 && trustIn(turns[0].run.outcome, turns[0].run.evidence);
    byId("waiting").hidden = !changes;
    byId("waiting-trust").className = trust ? trust.tone : "";
    setText(byId("waiting-trust"), trust ? `${trust.title} ·` : "");
    setText(byId("waiting-count"), `${count(changes, "change")} to review`);
  }
}

function checkLength(task) {
  const [length, most] = [[...task].length, given.taskCharacters];
  if (length <= most) return;
  const message = `This request has ${whole(length)} characters, and the limit is ${whole(most)}.`;
  throw new Refusal("too_large", `${message} Put long text in a file, and name that with @.`);
}

/** `runs` are those of one conversation, the newest first. */
function describe(runs) {
  const words = wordsOf(runs.at(-1).task).split("\n")[0];
  const title = words.length > TITLE_CHARACTERS ? `${words.slice(0, TITLE_CHARACTERS)}…` : words;
  return `${title} · ${count(runs.length, "turn")}`;
}
