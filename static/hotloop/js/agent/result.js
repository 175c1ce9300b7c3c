// How a run ended, and its changes to accept or reject file by file.

import { Markdown } from "../chat/markdown.js";
import { askAboutCollisions } from "../diff/collisions.js";
import { merge } from "../diff/hunks.js";
import { parsePatch } from "../diff/rows.js";
import { diffSize, diffView } from "../diff/view.js";
import { rewrite } from "../editor/rewrite.js";
import { Refusal, call } from "../server/http.js";
import { choose, confirmDeletion } from "../ui/dialogs.js";
import { button, element } from "../ui/dom.js";
import { count, duration, rate } from "../ui/format.js";
import { oneAtATime } from "../ui/once.js";
import { reporting, toast } from "../ui/toasts.js";

// A suite that passes shows only as much as the evidence does. Older runs have none.
const PASSED = {
  tests: ["Solved", "good"],
  own_test: ["Done, and its own test passes", "good"],
  review: ["Done, but no test shows it", "warn"],
};
const OUTCOMES = {
  passed: ["The tests pass", "good"],
  answered: ["Answered", "good"],
  incomplete: ["Not finished", "bad"],
  already_passing: ["Nothing to mend", "good"],
  unverified: ["Done, but unverified", "warn"],
  failed: ["Not solved", "bad"],
  no_tests: ["No tests", "warn"],
  missing_dependency: ["A package is missing", "warn"],
  cancelled: ["Stopped", "warn"],
};
const DECIDED = { accepted: "Accepted", rejected: "Rejected" };
const COLLISION_ANSWERS = [
  ["Keep mine", "mine"],
  ["Take the agent's", "theirs"],
  ["Keep both", "both", "primary"],
];

const plain = (text) => text.replace(/^\ufeff/, "").replace(/\r\n?/g, "\n");

/** The title and the tone of a status that this page knows. */
export function outcomeOf(status, evidence) {
  return (status === "passed" && PASSED[evidence]) || OUTCOMES[status];
}

export class Result {
  #run;
  #texts; // by path, and null for a file that is deleted
  #parts;
  #controls = new Map(); // by path
  #all = element("div", "actions");
  #shown = null; // the decisions that the controls show, as JSON

  /** `parts` has the `workspace`, the `editor`, and `onAccepted`, for when all is decided. */
  constructor(run, frame, parts) {
    const { status, evidence, message, stats, diff = "", files = {}, deleted = [] } = frame;
    this.#run = run;
    this.#texts = new Map([...Object.entries(files), ...deleted.map((path) => [path, null])]);
    this.#parts = parts;
    const [title, tone] = outcomeOf(status, evidence) ?? ["The run failed", "bad"];
    const changes = parsePatch(diff);
    for (const [path, text] of this.#texts) {
      const isEmpty = !changes.some((change) => change.path === path); // so the diff has no rows
      if (isEmpty) changes.push({ path, rows: [], isDeleted: text === null });
    }
    this.root = element(
      "section",
      { className: "result", ariaLabel: "Result", tabIndex: -1 },
      element("h3", tone, title),
      stats && element("p", "totals", totals(stats, run.task)),
      status === "answered" ? answer(message) : element("p", "note message", message),
      ...changes.map((file) => this.#file(file)),
      this.#all,
    );
    this.root.dataset.tone = tone;
    this.title = title;
    this.#showDecisions();
  }

  get hasChanges() {
    return this.#texts.size > 0;
  }

  /** Whether a decision can still be made, here or in another tab. */
  get isOpen() {
    return [...this.#texts.keys()].some((path) => this.#run.decisions[path] !== "accepted");
  }

  get #undecided() {
    return [...this.#texts.keys()].filter((path) => !Object.hasOwn(this.#run.decisions, path));
  }

  #file({ path, rows, isDeleted }) {
    const { workspace, editor } = this.#parts;
    const line = rows.find(({ kind }) => kind === "added")?.number;
    const open = () => workspace.fileAt(path) && editor.open(workspace.fileAt(path), { line });
    const controls = element("span", "decision");
    if (this.#texts.has(path)) this.#controls.set(path, controls);
    const size = isDeleted ? element("span", "bad", "deleted") : diffSize(rows);
    const head = element("header", "", button(path, open, "link"), size, controls);
    return element(
      "div",
      { className: "change", role: "group", ariaLabel: path },
      head,
      diffView(rows, path),
    );
  }

  /** Takes the decisions that the server has. Answers may overtake each other, so none goes back. */
  takeDecisions(decisions) {
    const accepted = Object.entries(this.#run.decisions).filter(([, made]) => made === "accepted");
    this.#run.decisions = { ...this.#run.decisions, ...decisions, ...Object.fromEntries(accepted) };
    this.#showDecisions();
  }

  #showDecisions() {
    const decisions = JSON.stringify(this.#run.decisions);
    if (decisions === this.#shown) return;
    this.#shown = decisions;
    const hadFocus = this.root.contains(document.activeElement);
    const open = this.#undecided;
    const pair = (paths, suffix, emphasis) => [
      button(`Reject${suffix}`, () => this.#decide(paths, "rejected")),
      button(`Accept${suffix}`, () => this.#decide(paths, "accepted"), emphasis),
    ];
    for (const [path, controls] of this.#controls) {
      const made = this.#run.decisions[path];
      if (open.includes(path)) {
        controls.replaceChildren(...pair([path], "", open.length > 1 ? "" : "primary"));
      } else {
        const again =
          made === "rejected" &&
          button("Accept after all", () => this.#decide([path], "accepted"), "link");
        controls.replaceChildren(element("span", made, DECIDED[made]), again || "");
      }
    }
    this.#all.replaceChildren(...(open.length > 1 ? pair(open, " all", "primary") : []));
    if (hadFocus) this.root.focus({ preventScroll: true });
  }

  #decide = reporting(
    oneAtATime(async (paths, decision) => {
      const { workspace, onAccepted } = this.#parts;
      let isAnyMade = false;
      for (const path of paths) {
        if (decision === "accepted" && !(await this.#apply(path))) continue;
        const { decisions } = await call("PATCH", this.#route, { path, decision });
        this.takeDecisions(decisions);
        workspace.tellOtherTabs();
        if (decisions[path] !== decision) toast(`Another tab has already accepted ${path}.`);
        isAnyMade = true;
      }
      const isAnyAccepted = Object.values(this.#run.decisions).includes("accepted");
      if (isAnyMade && isAnyAccepted && !this.#undecided.length) onAccepted();
    }),
  );

  get #route() {
    return this.#parts.workspace.route(`runs/${this.#run.id}`);
  }

  /** Adds the agent's change to the file as it is now. Returns false if the person backs out. */
  async #apply(path) {
    const { workspace, editor } = this.#parts;
    const route = `${this.#route}?${new URLSearchParams({ path })}`;
    const [{ text: base, decisions }] = await Promise.all([
      call("GET", route),
      workspace.refresh(),
    ]);
    if (decisions[path] === "accepted") return true; // in another tab
    const file = workspace.fileAt(path);
    if (this.#texts.get(path) === null) return !file || this.#delete(file, base);
    const theirs = plain(this.#texts.get(path));
    if (!file) {
      if (base && !(await askToBringBack(path))) return false;
      await editor.open(await workspace.create(path, theirs), { focus: false });
      return true;
    }
    if (!file.encoding) throw new Refusal("not_text", `${path} is no longer a file of text.`);
    const buffer = await workspace.currentBuffer(file);
    const merged = () => merge(base, buffer.text, theirs, ["yours", "agent"]);
    const choice = await askAboutCollisions(merged, {
      title: `Your changes to ${path} collide with the agent's`,
      legend: "The agent's lines are marked −, and yours +.",
      path,
      answers: COLLISION_ANSWERS,
    });
    if (!choice) return false;
    if (buffer.text !== base && buffer.text !== theirs && !merged().collisions.length) {
      toast(`${path} now has the agent's change, and what you typed meanwhile.`);
    }
    const row = rewrite(buffer.session, merged().textFor(choice));
    await editor.open(file, { line: row === null ? null : row + 1, focus: false });
    await buffer.sync();
    return true;
  }

  async #delete(file, base) {
    const { workspace } = this.#parts;
    const isAsItWas = file.encoding && (await workspace.currentBuffer(file)).text === base;
    const warning = "You have changed it since the run began, and this can't be undone.";
    if (!isAsItWas && !(await confirmDeletion(`Delete ${file.path}?`, warning))) return false;
    await workspace.remove(file.path);
    return true;
  }
}

function answer(message) {
  const markdown = new Markdown();
  markdown.write(message);
  markdown.end();
  return markdown.root;
}

function totals({ elapsed_ms, attempts, output_tokens, tokens_per_second }, task) {
  const replies = task.trim() ? ["reply", "replies"] : ["try", "tries"];
  const speed = tokens_per_second ? ` at ${rate(tokens_per_second)}` : "";
  const written = attempts
    ? [count(attempts, ...replies), count(output_tokens, "token") + speed]
    : [];
  return [duration(elapsed_ms), ...written].join(" · ");
}

function askToBringBack(path) {
  const text = element("p", "", "It was renamed or deleted after the run began.");
  return choose(`${path} is no longer there`, [text], [["Make it again", true, "primary"]]);
}
