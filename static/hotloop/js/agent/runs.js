// The workspace's runs as the server lists them. Each is a turn of one conversation.

import { call } from "../server/http.js";
import { Emitter } from "../ui/emitter.js";

/** Emits "change". A run stays the same object for as long as it is listed. */
export class Runs extends Emitter {
  /** The oldest first. */
  all = [];
  #workspace;
  #revision = -1;
  #listed = new WeakSet();
  #starting = Promise.resolve();

  constructor(workspace) {
    super();
    this.#workspace = workspace;
  }

  /** Whether the workspace has news of a run or a decision that this list lacks. */
  get isBehind() {
    return this.#workspace.runsRevision > this.#revision;
  }

  route(run, rest = "") {
    return this.#workspace.route(`runs/${run.id}${rest}`);
  }

  of(conversation) {
    return this.all.filter((run) => run.conversation === conversation);
  }

  async load() {
    const { revision, runs } = await call("GET", this.#workspace.route("runs"));
    await this.#starting; // the list may have a run whose id this page is about to be told
    if (revision < this.#revision) return; // answers may overtake each other
    this.#revision = revision;
    const known = new Map(this.all.map((run) => [run.id, run]));
    const listed = runs.toReversed().map((run) => {
      const own = known.get(run.id) ?? run;
      const ending = own.outcome && { outcome: own.outcome, evidence: own.evidence };
      this.#listed.add(own);
      return Object.assign(own, run, ending);
    });
    this.all = [...listed, ...this.all.filter((run) => !this.#listed.has(run))];
    this.emit("change");
  }

  /** Adds a run that this page is starting, once `started` has resolved. */
  async add(run, started) {
    const added = started.then(() => this.all.push(run));
    this.#starting = added.catch(() => {});
    await added;
    this.#workspace.tellOtherTabs();
  }
}

/** Every decision that has been made on a run, whether on a file or on a hunk. */
export function decisionsOf(run) {
  return Object.values(run.decisions).flatMap((made) =>
    typeof made === "string" ? made : Object.values(made),
  );
}

/** "accepted", "rejected" or undefined, for one part of a file's change. */
export function decisionOn(run, { path }, key) {
  const made = Object.hasOwn(run.decisions, path) ? run.decisions[path] : {};
  return typeof made === "string" ? made : made[key];
}
