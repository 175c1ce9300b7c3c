// Completion at the cursor: the reply streams into the file, and one undo takes it all back.

import { FILE_NAME } from "./editor.js";
import { byId } from "./page.js";
import { Runner } from "./runner.js";

const { Range } = ace.require("ace/range");

// Inside an indented block, a completion ends with it. Anywhere, a fence would begin prose.
const FENCE = "\n```";
const TOP_LEVEL = ["\n\n\n", "\ndef ", "\nasync ", "\nclass ", "\nif ", "\nprint(", "\n@", "\n#"];

export class Completer {
  #editor;
  #runner;
  /** What the model has written so far, until the visitor changes the file. */
  #written = null;
  #marker = null;
  #inserting = false;

  constructor(socket, speed, editor) {
    this.#editor = editor;
    this.#runner = new Runner(socket, speed, [byId("complete")], byId("complete-stop"));

    byId("complete").addEventListener("click", () => this.#complete());
    editor.commands.addCommand({
      name: "complete",
      bindKey: { win: "Ctrl-Enter", mac: "Command-Enter" },
      exec: () => void this.#complete(),
    });
    if (editor.commands.platform === "mac") byId("complete-keys").textContent = "⌘ Enter";

    // The rest of the reply was written for a file that no longer exists.
    editor.on("change", () => {
      if (this.#inserting) return;
      this.#runner.stop();
      this.#forget();
    });
  }

  async #complete() {
    if (!this.#runner.ready) return;
    const editor = this.#editor;
    const cursor = editor.getCursorPosition();
    const text = editor.getValue();
    const split = editor.session.doc.positionToIndex(cursor);
    const inBlock = /^\s|:\s*$/.test(editor.session.getLine(cursor.row));
    const frame = {
      type: "complete",
      path: FILE_NAME,
      prefix: text.slice(0, split),
      suffix: text.slice(split),
      stop: inBlock ? [FENCE, ...TOP_LEVEL] : [FENCE],
    };

    this.#forget();
    this.#written = Range.fromPoints(cursor, cursor);
    editor.clearSelection();
    editor.focus();
    const note = byId("editor-note");
    const ending = await this.#runner.run(frame, (piece) => this.#insert(piece), note);
    if (ending.finish_reason === "stop" && this.#written?.isEmpty()) {
      note.textContent = "The model had nothing to add here.";
    }
  }

  #insert(piece) {
    const written = this.#written;
    if (written === null) return;
    const { session, renderer } = this.#editor;
    const cursor = this.#editor.getCursorPosition();
    const following = written.isEnd(cursor.row, cursor.column);

    this.#inserting = true;
    session.mergeUndoDeltas = !written.isEmpty();
    written.setEnd(session.insert(written.end, piece));
    this.#inserting = false;

    session.removeMarker(this.#marker);
    this.#marker = session.addMarker(written, "written", "text");
    if (following) renderer.scrollCursorIntoView();
  }

  #forget() {
    this.#editor.session.removeMarker(this.#marker);
    this.#written = null;
  }
}
