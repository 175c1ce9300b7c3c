// Accepts, rejects and undoes parts of a run's change. The files get them as merges, so what was
// typed meanwhile stays unless its owner chooses otherwise.

import { askAboutCollisions } from "../diff/collisions.js";
import { merge } from "../diff/hunks.js";
import { rewrite } from "../editor/rewrite.js";
import { Refusal, call } from "../server/http.js";
import { choose, confirmDeletion } from "../ui/dialogs.js";
import { element } from "../ui/dom.js";
import { toast } from "../ui/toasts.js";
import { decisionOn } from "./runs.js";

const ACCEPTING = {
  title: (path) => `Your changes to ${path} collide with the agent's`,
  legend: "The agent's lines are marked −, and yours +.",
  answers: [
    ["Keep mine", "mine"],
    ["Take the agent's", "theirs"],
    ["Keep both", "both", "primary"],
  ],
};
const UNDOING = {
  title: (path) => `The agent's lines in ${path} have been changed since`,
  legend: "The lines from before the turn are marked −, and the present ones +.",
  answers: [
    ["Put the earlier lines back", "theirs"],
    ["Keep mine", "mine", "primary"],
  ],
};

export class Decider {
  #workspace;
  #editor;
  #runs;
  #queue = Promise.resolve();

  constructor({ workspace, editor, runs }) {
    this.#workspace = workspace;
    this.#editor = editor;
    this.#runs = runs;
  }

  /**
   * Gives a verdict, "accepted", "rejected" or "undone", on the parts `keys` of one file's change.
   * Resolves to false if the person backs out of a question. Calls take effect in their order.
   */
  decide(run, change, keys, verdict) {
    const made = this.#queue.then(() => this.#decide(run, change, keys, verdict));
    this.#queue = made.catch(() => {});
    return made;
  }

  async #decide(run, change, asked, verdict) {
    await Promise.all([this.#runs.load(), this.#workspace.refresh()]); // another tab may be ahead
    if (run.undone) throw new Refusal("changed", "This turn has been taken back in another tab.");
    const had = change.keys.filter((key) => decisionOn(run, change, key) === "accepted");
    const keys = asked.filter((key) => had.includes(key) === (verdict === "undone"));
    if (verdict === "rejected" && keys.length < asked.length) {
      toast(`Another tab has already accepted that change to ${change.path}.`);
    }
    if (!keys.length) return true;
    if (verdict === "accepted" && !(await this.#accept(change, had, keys))) return false;
    if (verdict === "undone" && !(await this.#undo(run, change, had, keys))) return false;
    await call("PATCH", this.#runs.route(run), { path: change.path, keys, decision: verdict });
    this.#workspace.tellOtherTabs();
    await this.#runs.load();
    return true;
  }

  async #accept(change, had, keys) {
    const { kind, path, old_path, base } = change;
    const [before, after] = [textWith(change, had), textWith(change, [...had, ...keys])];
    const file = this.#fileToMove(old_path, path);
    if (kind === "deleted") return !file || this.#delete(file, base);
    if (file) return this.#rewrite(file, path, before, after, ACCEPTING);
    if (kind !== "new" && !(await askToMakeAgain(old_path))) return false;
    await this.#editor.open(await this.#workspace.create(path, after), { focus: false });
    return true;
  }

  async #undo(run, change, had, keys) {
    const { kind, path, old_path } = change;
    const left = had.filter((key) => !keys.includes(key));
    const [before, after] = [textWith(change, had), textWith(change, left)];
    const file = this.#fileToMove(path, old_path);
    if (kind === "deleted") {
      if (file) toast(`There is a new ${path}, so the deleted one was not brought back.`);
      else this.#workspace.changedTo(await call("POST", this.#runs.route(run), { path }));
    } else if (kind === "new") {
      return !file || this.#unmake(file, before);
    } else if (file) {
      return this.#rewrite(file, old_path, before, after, UNDOING);
    } else {
      toast(`${path} has been renamed or deleted, so the agent's change was not taken out of it.`);
    }
    return true;
  }

  /** The file that is to be at `to`, at whichever of the two paths it is now. */
  #fileToMove(from, to) {
    const [source, target] = [from, to].map((path) => this.#workspace.fileAt(path));
    if (source && target && from !== to) {
      throw new Refusal("bad_path", `${from} can't move to ${to}. Rename or delete ${to} first.`);
    }
    return source ?? target;
  }

  /** Makes in a file the changes that lead from `before` to `after`, and moves it to `path`. */
  async #rewrite(file, path, before, after, { title, legend, answers }) {
    if (!file.encoding) throw new Refusal("not_text", `${file.path} is no longer a file of text.`);
    const buffer = await this.#workspace.currentBuffer(file);
    const merged = () => merge(before, buffer.text, after, ["yours", "agent"]);
    const choice = await askAboutCollisions(merged, { title: title(path), legend, path, answers });
    if (!choice) return false;
    const row = rewrite(buffer.session, merged().textFor(choice));
    await buffer.sync();
    await this.#workspace.move(file.path, path);
    await this.#editor.open(file, { line: row === null ? null : row + 1, focus: false });
    return true;
  }

  async #delete(file, base) {
    const warning = "You have changed it since the run began, and those changes will be lost.";
    const isWanted =
      (await this.#holds(file, base)) || (await confirmDeletion(`Delete ${file.path}?`, warning));
    if (isWanted) await this.#workspace.remove(file.path);
    return Boolean(isWanted);
  }

  /** Deletes a file that the agent made, unless the person has typed in it and wants to keep it. */
  async #unmake(file, made) {
    const choice = (await this.#holds(file, made)) ? "delete" : await askToKeep(file.path);
    if (choice === "delete") await this.#workspace.remove(file.path);
    return Boolean(choice);
  }

  async #holds(file, text) {
    return Boolean(file.encoding) && (await this.#workspace.currentBuffer(file)).text === text;
  }
}

/** A file's text with only the parts `keys` of its change. */
function textWith({ base, hunks }, keys) {
  const lines = base.split("\n");
  const taken = hunks.filter(({ key }) => keys.includes(key));
  const kept = (at) => lines.slice(taken[at - 1]?.end ?? 0, taken[at]?.start);
  const changed = taken.flatMap((hunk, at) => [...kept(at), ...hunk.lines]);
  return [...changed, ...kept(taken.length)].join("\n");
}

function askToMakeAgain(path) {
  const text = element("p", "", "It was renamed or deleted after the run began.");
  return choose(`${path} is no longer there`, [text], [["Make it again", true, "primary"]]);
}

function askToKeep(path) {
  const text = element("p", "", "The agent made this file, and it has been changed since.");
  const answers = [
    ["Delete it", "delete", "danger"],
    ["Keep it", "keep", "primary"],
  ];
  return choose(`Keep ${path}?`, [text], answers);
}
