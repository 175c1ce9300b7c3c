// Which lines an edit is about.

const PYTHON_HEAD = /^\s*(?:async\s+def|def|class)\s/;
const indentOf = (line) => line.search(/\S/);

/** The `first` and `last` row: of the selection, else of the function at the cursor, else its line. */
export function scopeOf(session) {
  const { start, end } = session.selection.getRange();
  if (!session.selection.isEmpty()) {
    return { first: start.row, last: end.column || end.row === start.row ? end.row : end.row - 1 };
  }
  return enclosingDefinition(session, start.row) ?? { first: start.row, last: start.row };
}

function enclosingDefinition(session, row) {
  let indent = indentOf(session.getLine(row)) + 1;
  for (let first = row; first >= 0 && indent > 0; first--) {
    const line = session.getLine(first);
    if (!line.trim() || indentOf(line) >= indent) continue;
    if (/^\s*\)/.test(line)) continue; // the end of a long signature
    indent = indentOf(line);
    if (PYTHON_HEAD.test(line)) return { first, last: endOfBody(session, first, indent) };
  }
  return null;
}

function endOfBody(session, first, indent) {
  let last = first;
  for (let row = first + 1; row < session.getLength(); row++) {
    const line = session.getLine(row);
    if (!line.trim()) continue;
    if (indentOf(line) <= indent && !/^\s*\)/.test(line)) break;
    last = row;
  }
  return last;
}
