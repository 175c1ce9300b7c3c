// Puts a new text into a session by changing only the lines that differ, so that the cursor, the
// folds and the scroll position stay where they were.

import { hunks, lineHunks } from "../diff/hunks.js";
import { commonEnds } from "../diff/pairs.js";

const FLASH_MS = 1600;

/** One undo takes it back. Returns the first row that changed, or null. */
export function rewrite(session, text) {
  const [before, after] = [session.doc.getAllLines(), text.split("\n")];
  const changes = hunks(before, after);
  const { selection } = session;
  const ends = [selection.getAnchor(), selection.getCursor()];
  const [anchor, cursor] = ends.map((place) => placeAfter(place, before, changes));
  asOneUndo(session, () => {
    for (const hunk of changes.toReversed()) replaceRows(session, hunk);
  });
  if (changes.length && !selection.inMultiSelectMode) {
    const isBackwards = ace.Range.comparePoints(anchor, cursor) > 0;
    const [start, end] = isBackwards ? [cursor, anchor] : [anchor, cursor];
    selection.setRange({ start, end }, isBackwards);
  }
  return changes[0]?.start ?? null;
}

/** Where a place in `before` is once the changes are made: with the text that it was in. */
function placeAfter({ row, column }, before, changes, areLines = false) {
  let shift = 0;
  for (const { start, end, lines } of changes) {
    if (start > row) break;
    if (end <= row) {
      shift += lines.length - (end - start);
    } else if (!areLines) {
      const old = before.slice(start, end);
      const inner = placeAfter({ row: row - start, column }, old, lineHunks(old, lines), true);
      return { row: start + shift + inner.row, column: inner.column };
    } else {
      const at = Math.max(0, Math.min(row - start, lines.length - 1));
      const [old, fresh] = [before[row], lines[at] ?? ""];
      const [head, tail] = commonEnds(old, fresh);
      const fromEnd = fresh.length - Math.min(tail, old.length - column);
      return { row: start + shift + at, column: column <= head ? column : fromEnd };
    }
  }
  return { row: row + shift, column };
}

export function asOneUndo(session, change) {
  const undo = session.getUndoManager();
  session.mergeUndoDeltas = false;
  undo.startNewGroup();
  change();
  undo.startNewGroup();
}

function replaceRows(session, { start, end, lines }) {
  const text = lines.join("\n");
  const endOf = (row) => [row, session.getLine(row).length];
  if (start < end && lines.length) {
    session.replace(new ace.Range(start, 0, ...endOf(end - 1)), text);
  } else if (end < session.getLength()) {
    session.replace(new ace.Range(start, 0, end, 0), lines.length ? `${text}\n` : "");
  } else {
    const range = new ace.Range(...endOf(start - 1), ...endOf(end - 1));
    session.replace(range, lines.length ? `\n${text}` : "");
  }
  if (lines.length) flash(session, start, start + lines.length - 1);
}

export function flash(session, first, last) {
  const marker = session.addMarker(new ace.Range(first, 0, last, 1), "flash", "fullLine");
  setTimeout(() => session.removeMarker(marker), FLASH_MS);
}
