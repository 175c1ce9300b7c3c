// Puts a new text into a session by changing only the lines that differ, so that the cursor, the
// folds and the scroll position stay where they were.

import { hunks } from "../diff/hunks.js";

const FLASH_MS = 1600;

/** One undo takes it back. Returns the first row that changed, or null. */
export function rewrite(session, text) {
  const changes = hunks(session.doc.getAllLines(), text.split("\n"));
  asOneUndo(session, () => {
    for (const hunk of changes.toReversed()) replaceRows(session, hunk);
  });
  return changes[0]?.start ?? null;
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
