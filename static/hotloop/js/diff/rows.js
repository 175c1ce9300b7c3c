// A diff as rows to show: each has a `kind` (same, added, removed or gap), `text` and `number`.

import { hunks } from "./hunks.js";

const CONTEXT = 2;
const LOOKAHEAD = 40;
const KINDS = { " ": "same", "+": "added", "-": "removed" };

/** The changes from one text to another. `first` is the number of their first line. */
export function rowsBetween(before, after, first = 1) {
  const [old, fresh] = [before, after].map((text) => (text ? text.split("\n") : []));
  return nearChanges(allRows(old, fresh, first));
}

/** The changes from one list of lines to another, with every unchanged line too. */
export function allRows(old, fresh, first) {
  const rows = [];
  let [row, number] = [0, first];
  const same = (end) => {
    while (row < end) rows.push({ kind: "same", text: old[row++], number: number++ });
  };
  for (const hunk of hunks(old, fresh)) {
    same(hunk.start);
    while (row < hunk.end) rows.push({ kind: "removed", text: old[row++] });
    for (const text of hunk.lines) rows.push({ kind: "added", text, number: number++ });
  }
  same(old.length);
  return rows;
}

/** Leaves out the unchanged rows that are far from any change. */
function nearChanges(rows) {
  const kept = [];
  let last = -1;
  for (let at = 0; at < rows.length; at++) {
    if (rows[at].kind === "same") continue;
    const start = Math.max(at - CONTEXT, last + 1);
    if (kept.length && start > last + 1) kept.push({ kind: "gap", text: "" });
    last = Math.min(at + CONTEXT, rows.length - 1);
    for (let next = start; next <= last; next++) kept.push(rows[next]);
  }
  return kept;
}

/** Each file of a unified diff, as its `path`, its `rows` and whether it `isDeleted`. */
export function parsePatch(patch) {
  const files = [];
  let [oldLeft, newLeft, number, oldName] = [0, 0, 0, ""];
  for (const line of patch.split("\n")) {
    const kind = oldLeft > 0 || newLeft > 0 ? KINDS[line[0]] : null;
    const range = !kind && /^@@ -\d+,(\d+) \+(\d+),(\d+) @@/.exec(line);
    const rows = files.at(-1)?.rows;
    if (kind) {
      if (kind !== "added") oldLeft--;
      if (kind !== "removed") newLeft--;
      const text = line.slice(1).replace(/^\ufeff|\r$/g, "");
      rows.push({ kind, text, number: kind === "removed" ? null : number++ });
    } else if (range && rows) {
      [oldLeft, number, newLeft] = range.slice(1).map(Number);
      if (rows.length) rows.push({ kind: "gap", text: "" });
    } else if (line.startsWith("--- ")) {
      oldName = line.slice(4);
    } else if (line.startsWith("+++ ")) {
      const isDeleted = line === "+++ /dev/null";
      const name = (isDeleted ? oldName : line.slice(4)).replace(/\t$/, "");
      const plain = name.startsWith('"') ? name.slice(1, -1).replace(/\\(.)/g, "$1") : name;
      files.push({ path: plain.slice("b/".length), rows: [], isDeleted });
    }
  }
  return files;
}

/** A diff of a text that is still being written. It guesses, at a fixed cost for each line. */
export class GrowingDiff {
  #before;
  #rows = [];
  #row = 0;
  #number;

  constructor(before, first) {
    this.#before = before.split("\n");
    this.#number = first;
  }

  /** The rows that the new text's next line adds. */
  next(text) {
    // A short line, such as a blank or a bracket, is no sign that those before it are gone.
    const reach = text.trim().length > 3 ? LOOKAHEAD : 2;
    const skipped = this.#before.slice(this.#row, this.#row + reach).indexOf(text);
    const start = this.#rows.length;
    this.#remove(skipped);
    this.#rows.push({ kind: skipped === -1 ? "added" : "same", text, number: this.#number++ });
    if (skipped !== -1) this.#row++;
    return this.#rows.slice(start);
  }

  /** The whole diff, once the text has ended. */
  end() {
    this.#remove(this.#before.length - this.#row);
    return nearChanges(this.#rows);
  }

  #remove(count) {
    while (count-- > 0) this.#rows.push({ kind: "removed", text: this.#before[this.#row++] });
  }
}
