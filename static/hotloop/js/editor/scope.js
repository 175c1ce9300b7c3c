// Which lines an edit is about.

// The first line of a function or a class. Each pattern is tried after the line's indentation.
const HEADS = [
  /^(?:(?:export|default|async|pub(?:\(\w+\))?|const|unsafe)\s+)*(?:def|class|fn|func|function\*?|impl(?:<.*>)?)\s+[\w$(]/,
  /^(?:export\s+)?(?:const|let|var)\s+[\w$]+[^=]*=.*(?:=>|\bfunction\b.*)\s*\{$/,
  // A method, or a function in the manner of C.
  /^(?!(?:if|else|for|while|switch|catch|match|try|return|synchronized)\b)[\w$#][^(=.]*\(.*\)[^()=]*\{$/,
];
const LONGEST_HEAD = 500; // characters
const SIGNATURE_GOES_ON = /^\s*(?:\)|\{$|where$)/;

const indentOf = (line) => line.search(/\S/);
const isHead = (line) => line.length < LONGEST_HEAD && HEADS.some((head) => head.test(line.trim()));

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
    if (SIGNATURE_GOES_ON.test(line) || /^\s*\}/.test(line)) continue;
    indent = indentOf(line);
    if (isHead(line)) return { first, last: endOfBody(session, first, indent) };
  }
  return null;
}

function endOfBody(session, first, indent) {
  let last = first;
  for (let row = first + 1; row < session.getLength(); row++) {
    const line = session.getLine(row);
    if (!line.trim()) continue;
    if (indentOf(line) === indent && /^\s*(?:\}|end$)/.test(line)) return row;
    if (indentOf(line) <= indent && !SIGNATURE_GOES_ON.test(line)) break;
    last = row;
  }
  return last;
}
