// Fits a question, the code that it is about and the earlier turns into what the model holds.

import { languageOf } from "../editor/highlight.js";
import { count, fenced, lineSpan, whole } from "../ui/format.js";

const CODE_SHARE = 0.8; // of the room that the question leaves

/** The selection, or else the whole file. `first` is its first row, and `focus` the cursor's. */
export function excerptOf(editor) {
  if (!editor.buffer) return null;
  const { session, file } = editor.buffer;
  const { start, end } = session.selection.getRange();
  if (session.selection.isEmpty()) {
    return { path: file.path, lines: session.doc.getAllLines(), first: 0, focus: start.row };
  }
  const lines = session.doc.getLinesForRange({ start, end });
  if (!end.column) lines.pop();
  return { path: file.path, lines, first: start.row, focus: 0, isSelection: true };
}

/**
 * The `messages` for at most `room` characters, the `code` that goes with this question, and
 * `notes` on what was left out. A turn has its `question`, its `code` and its `answer`.
 */
export function compose(question, excerpt, turns, room) {
  const notes = [];
  let code = excerpt ? quote(excerpt, CODE_SHARE * (room - question.length), notes) : "";
  const kept = [];
  let left = room - question.length - code.length;
  for (const turn of turns.toReversed()) {
    left -= turn.question.length + turn.answer.length + (turn.code === code ? 0 : turn.code.length);
    if (left < 0) break;
    kept.unshift(turn);
  }
  if (kept.length < turns.length) {
    notes.push(`The model didn't see ${count(turns.length - kept.length, "earlier question")}.`);
  }
  // Code that hasn't changed is sent once, which also lets the worker keep its cache.
  let last = "";
  const messages = [...kept, { question, code }].flatMap((turn) => {
    const content = (turn.code === last ? "" : turn.code) + turn.question;
    last = turn.code || last;
    return [
      { role: "user", content },
      { role: "assistant", content: turn.answer },
    ];
  });
  return { messages: messages.slice(0, -1), code, notes };
}

/** As many lines around the cursor as there is room for. */
function quote({ path, lines, first, focus, isSelection }, room, notes) {
  let [start, end] = [focus, focus];
  const fits = (line) => line !== undefined && line.length < room && (room -= line.length + 1) >= 0;
  for (let grew = true; grew;) {
    const [down, up] = [fits(lines[end]), fits(lines[start - 1])];
    [start, end, grew] = [start - up, end + down, up || down];
  }
  if (start === end) {
    notes.push(`The model didn't see ${path}: there was no room for it.`);
    return "";
  }
  const span = lineSpan(first + start, first + end);
  const isCut = end - start < lines.length;
  if (isCut)
    notes.push(`The model saw only ${span} of ${path}. All ${whole(lines.length)} don't fit.`);
  const text = lines.slice(start, end).join("\n").trimEnd();
  const heading = isCut || isSelection ? `From ${path}, ${span}:` : `This is ${path}:`;
  return `${heading}\n\n${fenced(text, languageOf(path))}\n\n`;
}
