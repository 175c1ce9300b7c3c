// Undo and redo that take back only this tab's edits, whatever other tabs have changed since.
//
// Ace's own steps name positions, which a change from elsewhere makes wrong. So such a change
// sets them aside. Each is later replayed on the text that it was made in, and merged in.

import { merge } from "../diff/hunks.js";
import { commonEnds } from "../diff/pairs.js";
import { toast } from "../ui/toasts.js";
import { rewrite } from "./rewrite.js";

const { Document } = ace.require("ace/document");
const MOST_SET_ASIDE = 100; // stretches of editing, each of which holds a copy of the text

export class History extends ace.UndoManager {
  // Each is a stack of iterators. A step that one yields has the texts `from` and `to`.
  #undos = [];
  #redos = [];
  #isPaused = false;
  #session;

  constructor(session) {
    super();
    this.#session = session;
  }

  /** Rewrites the text in a way that no undo takes back. */
  receive(text) {
    if (text === this.#session.getValue()) return null;
    this.#setAside();
    this.#isPaused = true;
    try {
      return rewrite(this.#session, text);
    } finally {
      this.#isPaused = false;
    }
  }

  add(...values) {
    if (this.#isPaused) return;
    this.#redos = [];
    super.add(...values);
  }

  undo(...values) {
    return this.canUndo() ? super.undo(...values) : this.#replay(this.#undos, this.#redos);
  }

  redo(...values) {
    return this.canRedo() ? super.redo(...values) : this.#replay(this.#redos, this.#undos);
  }

  #setAside() {
    const { $undoStack: done, $redoStack: undone } = this.toJSON();
    const text = this.#session.getValue();
    if (done.length) this.#undos.push(stepsOf(text, done, true));
    if (undone.length) this.#redos.push(stepsOf(text, undone, false));
    this.#undos.splice(0, this.#undos.length - MOST_SET_ASIDE);
    this.reset();
  }

  /** Takes the latest step of `source` that still matters, and leaves its opposite on `target`. */
  #replay(source, target) {
    while (source.length) {
      const { value: step } = source.at(-1).next();
      if (!step) {
        source.pop();
        continue;
      }
      const now = this.#session.getValue();
      const merged = merge(step.from, step.to, now);
      const text = merged.textFor((collision) => withinLines(collision) ?? collision.theirs);
      const isHeld = merged.collisions.some((collision) => !withinLines(collision));
      if (isHeld) toast("Lines that another tab has changed since were left as they are.");
      if (text !== now) {
        const row = this.receive(text);
        target.push([{ from: text, to: now }].values());
        this.#session.selection.moveTo(row, this.#session.getLine(row).length);
      }
      if (isHeld || text !== now) return;
    }
  }
}

/** Ace joins keys into one undo step by its timers alone, even if the cursor has jumped between. */
export function endUndoStepsAtJumps(editor) {
  const place = () => Object.values(editor.getCursorPosition()).join();
  let left = null;
  editor.commands.on("afterExec", () => (left = place()));
  editor.commands.on("exec", () => {
    if (place() !== left) editor.session.markUndoGroup();
  });
}

/** Yields each of Ace's groups of deltas as a step, from the top of their stack down. */
function* stepsOf(text, groups, isUndo) {
  const copy = new Document(text);
  copy.setNewLineMode("unix");
  for (const group of groups.toReversed()) {
    const from = copy.getValue();
    const deltas = group.filter(({ lines }) => lines); // the others are about folds
    if (isUndo) copy.revertDeltas(deltas);
    else copy.applyDeltas(deltas);
    yield { from, to: copy.getValue() };
  }
}

/** A collision's lines with both changes, or null unless those are in different columns. */
function withinLines({ base, mine, theirs }) {
  if (mine.length !== base.length || theirs.length !== base.length) return null;
  const lines = base.map((line, at) => {
    const [first, second] = [mine[at], theirs[at]]
      .map((changed) => {
        const [head, tail] = commonEnds(line, changed);
        const text = changed.slice(head, changed.length - tail);
        return { start: head, end: line.length - tail, text };
      })
      .sort((a, b) => a.start - b.start || a.end - b.end);
    if (first.end > second.start) return null;
    const between = line.slice(first.end, second.start);
    return line.slice(0, first.start) + first.text + between + second.text + line.slice(second.end);
  });
  return lines.includes(null) ? null : lines;
}
