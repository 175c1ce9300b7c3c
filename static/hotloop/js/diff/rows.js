// A diff as rows to show: each has a `kind` (same, added, removed or gap), `text` and `number`.

import { hunks } from "./hunks.js";

const CONTEXT = 2;
const LOOKAHEAD = 40;
const KINDS = { " ": "same", "+": "added", "-": "removed" };

/** The changes from one text to another. `first` is the number of their first line. */
export function rowsBetween(before, after, first = 1) {
  const lines = before ? before.split("\n") : [];
  const rows = [];
  let row = 0;
  let shift = first;
  const same = (end) => {
    for (; row < end; row++) rows.push({ kind: "same", text: lines[row], number: row + shift });
  };
  const changes = hunks(lines, after ? after.split("\n") : []);
  for (const [at, hunk] of changes.entries()) {
    if (hunk.start - CONTEXT > row) {
      if (at) rows.push({ kind: "gap", text: "" });
      row = hunk.start - CONTEXT;
    }
    same(hunk.start);
    for (; row < hunk.end; row++) rows.push({ kind: "removed", text: lines[row] });
    for (const [offset, text] of hunk.lines.entries()) {
      rows.push({ kind: "added", text, number: hunk.start + shift + offset });
    }
    shift += hunk.lines.length - (hunk.end - hunk.start);
    same(Math.min(hunk.end + CONTEXT, changes[at + 1]?.start ?? lines.length));
  }
  return rows;
}

/** Each file of a unified diff, as its `path` and `rows`. */
export function parsePatch(patch) {
  const files = [];
  let [oldLeft, newLeft, number] = [0, 0, 0];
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
    } else if (line.startsWith("+++ ")) {
      const name = line.slice(4).replace(/\t$/, "");
      const plain = name.startsWith('"') ? name.slice(1, -1).replace(/\\(.)/g, "$1") : name;
      files.push({ path: plain.slice("b/".length), rows: [] });
    }
  }
  return files;
}

/** A diff of a text that is still being written. It guesses, at a fixed cost for each line. */
export class GrowingDiff {
  #before;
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
    const number = this.#number++;
    if (skipped === -1) return [{ kind: "added", text, number }];
    const gone = this.#before.slice(this.#row, this.#row + skipped);
    this.#row += skipped + 1;
    return [...gone.map((old) => ({ kind: "removed", text: old })), { kind: "same", text, number }];
  }
}
