// A turn's change, to accept or reject by file and by hunk.

import { allRows } from "../diff/rows.js";
import { diffSize, diffView } from "../diff/view.js";
import { call } from "../server/http.js";
import { button, element, icon } from "../ui/dom.js";
import { lineSpan } from "../ui/format.js";
import { reporting } from "../ui/toasts.js";
import { decisionOn, decisionsOf } from "./runs.js";

const CONTEXT = 2; // lines
const PARTLY = "You took only a part, and the agent's tests and review were of the whole change.";

export class Review {
  root = element("div", { className: "review", tabIndex: -1 });
  #run;
  #parts;
  #files = [];
  #partly = element("p", { className: "note partly", hidden: true }, PARTLY);
  #all = element("div", "actions");
  #shown = null; // the decisions that the controls show, as JSON

  /** `parts` has `workspace`, `editor`, `runs`, `decider`, `onChange` and `onFilesChanged`. */
  constructor(run, parts) {
    this.#run = run;
    this.#parts = parts;
    this.#load();
  }

  /** How many parts nobody has decided on. */
  get waiting() {
    return this.#files.reduce((sum, { change }) => sum + this.#undecided(change).length, 0);
  }

  /** Moves the focus to the first decision that is to be made. Returns whether there is one. */
  focusNext() {
    const next = this.root.querySelector(".next");
    next?.focus({ preventScroll: true });
    next?.scrollIntoView({ block: "nearest" });
    return Boolean(next);
  }

  /** Shows the run's decisions as they now are. */
  update() {
    const decisions = JSON.stringify([this.#run.decisions, this.#run.undone]);
    if (!this.#files.length || decisions === this.#shown) return;
    this.#shown = decisions;
    const focused = this.root.contains(document.activeElement) && document.activeElement;
    for (const file of this.#files) this.#showDecisions(file);
    const open = this.#files.filter(({ change }) => this.#undecided(change).length);
    const rest = open.map(({ change }) => [change, this.#undecided(change)]);
    this.#all.replaceChildren(...(open.length > 1 ? this.#pair(rest, " all", "primary") : []));
    const made = decisionsOf(this.#run);
    this.#partly.hidden = !(made.includes("accepted") && made.includes("rejected"));
    if (!focused || focused.checkVisibility()) return;
    if (!this.focusNext()) this.root.focus({ preventScroll: true });
  }

  async #load() {
    try {
      const { changes } = await call("GET", this.#parts.runs.route(this.#run));
      this.#files = changes.map((change) => this.#file(change));
    } catch (error) {
      if (error.name !== "Refusal") throw error;
      const again = button("Show the change", () => this.#load(), "link");
      this.root.replaceChildren(element("p", "problem", `${error.message} `, again));
      return;
    }
    this.root.replaceChildren(...this.#files.map(({ root }) => root), this.#partly, this.#all);
    this.update();
    this.#parts.onChange();
  }

  #undecided(change) {
    if (this.#run.undone) return [];
    return change.keys.filter((key) => !decisionOn(this.#run, change, key));
  }

  #file(change) {
    const { workspace, editor } = this.#parts;
    const { kind, path, old_path } = change;
    const hunks = hunksOf(change);
    const open = () => {
      const file = workspace.fileAt(path) ?? workspace.fileAt(old_path);
      if (file) editor.open(file, { line: hunks.length ? change.hunks[0].start + 1 : null });
    };
    const body = element("div");
    const unfold = (isOpen) => {
      fold.ariaExpanded = isOpen;
      body.hidden = !isOpen;
      if (isOpen && !body.firstChild) body.append(...hunks.map((one) => hunkView(change, one)));
    };
    const fold = button(icon("chevron"), () => unfold(body.hidden), "icon fold");
    Object.assign(fold, { ariaLabel: `Lines of ${path}`, disabled: !hunks.length });
    const controls = element("span", "decision");
    const label = { new: "new", deleted: "deleted", moved: `moved from ${old_path}` }[kind];
    const name = element(
      "div",
      "name",
      button(path, open, "link"),
      label && element("span", "kind", label),
      hunks.length > 0 && diffSize(hunks.flatMap(({ rows }) => rows)),
    );
    const root = element("div", { className: "change", role: "group", ariaLabel: path });
    root.append(element("header", "", fold, name, controls), body);
    return { change, root, controls, hunks, unfold, state: null };
  }

  #showDecisions(file) {
    const { change, controls, hunks } = file;
    const made = change.keys.map((key) => decisionOn(this.#run, change, key));
    const state = JSON.stringify([made, this.#run.undone]);
    if (state === file.state) return;
    file.state = state;
    file.unfold(new Set(made).size > 1 || !made[0]);
    const isSplit = change.keys.length > 1;
    controls.replaceChildren(...this.#controls(change, change.keys, !isSplit));
    for (const { key, place, controls: own } of isSplit ? hunks : []) {
      own.replaceChildren(...this.#controls(change, [key], true));
      own.dataset.decision = decisionOn(this.#run, change, key) ?? "";
      for (const control of own.querySelectorAll("button")) {
        control.ariaLabel = `${control.textContent} ${place} of ${change.path}`;
      }
    }
  }

  /** The buttons for some parts of a file, or what was decided and the way back from that. */
  #controls(change, keys, isSmallest) {
    if (this.#run.undone) return [];
    const open = this.#undecided(change).filter((key) => keys.includes(key));
    if (open.length) {
      const suffix = open.length < keys.length ? " rest" : "";
      const emphasis = keys === change.keys && this.#files.length === 1 ? "primary" : "";
      return this.#pair([[change, open]], suffix, `${emphasis} ${isSmallest ? "next" : ""}`);
    }
    const made = new Set(keys.map((key) => decisionOn(this.#run, change, key)));
    const again = (label, verdict) =>
      button(label, () => this.#decide([[change, keys]], verdict), "link");
    if (made.size > 1) return [element("span", "mixed", "Partly accepted")];
    return made.has("accepted")
      ? [element("span", "accepted", "Accepted"), again("Undo", "undone")]
      : [element("span", "rejected", "Rejected"), again("Accept after all", "accepted")];
  }

  #pair(targets, suffix, className) {
    return [
      button(`Reject${suffix}`, () => this.#decide(targets, "rejected")),
      button(`Accept${suffix}`, () => this.#decide(targets, "accepted"), className),
    ];
  }

  /** Each target is a file's change, and the keys of some of its parts. */
  #decide = reporting(async (targets, verdict) => {
    const { decider, onFilesChanged } = this.#parts;
    for (const [change, keys] of targets) {
      if (!(await decider.decide(this.#run, change, keys, verdict))) return;
    }
    const areFilesChanged = verdict === "undone" || decisionsOf(this.#run).includes("accepted");
    if (areFilesChanged && !this.waiting) onFilesChanged();
  });
}

/** Each hunk's `key`, `rows` with some lines around, `place` in the new text and `controls`. */
function hunksOf({ base, hunks }) {
  const old = base.split("\n");
  const last = old.at(-1) ? old.length : old.length - 1;
  let shift = 0;
  return hunks.map(({ key, start, end, lines }, at) => {
    const from = Math.max(start - CONTEXT, hunks[at - 1]?.end ?? 0);
    const to = Math.max(end, Math.min(end + CONTEXT, hunks[at + 1]?.start ?? last));
    const fresh = [...old.slice(from, start), ...lines, ...old.slice(end, to)];
    const rows = allRows(old.slice(from, to), fresh, from + shift + 1);
    const place = lineSpan(start + shift, start + shift + lines.length);
    shift += lines.length - (end - start);
    return { key, rows, place, controls: element("span", "decision") };
  });
}

function hunkView({ path, keys }, { rows, place, controls }) {
  const bar = keys.length > 1 && element("div", "hunk-bar", element("span", "", place), controls);
  return element("div", "hunk", bar, diffView(rows, path));
}
