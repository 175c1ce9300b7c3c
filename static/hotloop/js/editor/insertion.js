// Fits a piece of code into a file, at the cursor or in place of the selection.

import { asOneUndo, flash } from "./rewrite.js";

const marginOf = (line) => /^[ \t]*/.exec(line)[0];

/** One undo takes it back, and the cursor ends up after it. */
export function insertCode(session, code) {
  const { selection } = session;
  const { range, margin, before, after } = selection.isEmpty()
    ? atCursor(session, selection.getCursor(), code)
    : overSelection(session, selection.getRange());
  const lines = dedented(code, session).map((line) => line && margin + line);
  if (before === null) lines[0] = lines[0].slice(margin.length); // it goes on within a line
  asOneUndo(session, () => {
    const end = session.replace(range, (before ?? "") + lines.join("\n") + (after ?? ""));
    const row = after ? end.row - 1 : end.row;
    selection.moveTo(row, after ? session.getLine(row).length : end.column);
    flash(session, row - lines.length + 1, row);
  });
}

/** The code takes a blank line's place. It goes above or below any other, and never splits it. */
function atCursor(session, { row, column }, code) {
  const line = session.getLine(row);
  if (!line.trim()) {
    const next = session.getLines(row, session.getLength() - 1).find((one) => one.trim()) ?? "";
    const margin = line || marginOf(code.replace(/^\n+/, "")) || marginOf(next);
    return { range: new ace.Range(row, 0, row, line.length), margin, before: "" };
  }
  const at = (place) => new ace.Range(row, place, row, place);
  if (column <= marginOf(line).length) {
    return { range: at(0), margin: marginOf(line), before: "", after: "\n" };
  }
  const state = row ? session.getState(row - 1) : "start";
  const margin = session.getMode().getNextLineIndent(state, line, session.getTabString());
  return { range: at(line.length), margin, before: "\n" };
}

/** Selected lines keep their indentation, and the line ending after them. */
function overSelection(session, { start, end }) {
  const last = end.column ? end.row : end.row - 1;
  const column = end.column || session.getLine(last).length;
  const margin = marginOf(session.getLines(start.row, last).find((one) => one.trim()) ?? "");
  const isWithinLine = session.getLine(start.row).slice(0, start.column).trim() !== "";
  const range = new ace.Range(start.row, isWithinLine ? start.column : 0, last, column);
  return { range, margin, before: isWithinLine ? null : "" };
}

/** The code's lines without their common margin, and with the file's choice of tabs or spaces. */
function dedented(code, session) {
  const lines = code.split("\n").map((line) => (line.trim() ? line : ""));
  const narrowest = (widths) => widths.reduce((a, b) => Math.min(a, b), Infinity);
  const common = narrowest(lines.filter(Boolean).map((line) => marginOf(line).length));
  const bare = lines.map((line) => line.slice(common));
  const unit = session.getTabString();
  if (unit !== "\t")
    return bare.map((line) => line.replace(/^\t+/, (tabs) => unit.repeat(tabs.length)));
  // One space before a line is a block comment's, and no level of indentation.
  const level = narrowest(bare.map((line) => /^ */.exec(line)[0].length).filter((n) => n > 1));
  if (level === Infinity) return bare;
  const tabbed = (spaces) => "\t".repeat(spaces.length / level) + " ".repeat(spaces.length % level);
  return bare.map((line) => line.replace(/^ +/, tabbed));
}
