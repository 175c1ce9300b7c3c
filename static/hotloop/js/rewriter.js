// Inline edits: the new version of the selected lines streams into a preview, and replaces them only
// when it is accepted. One undo takes that back.

import { FILE_NAME } from "./editor.js";
import { byId, element } from "./page.js";
import { Runner } from "./runner.js";

const { Range } = ace.require("ace/range");

export class Rewriter {
  #editor;
  #runner;
  /** The lines being rewritten and their new text so far, until the file changes. */
  #draft = null;
  #marker = null;

  constructor(socket, speed, editor) {
    this.#editor = editor;
    this.#runner = new Runner(socket, speed, [byId("edit")], byId("edit-stop"));

    byId("edit-form").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#rewrite();
    });
    byId("edit-accept").addEventListener("click", () => this.#accept());
    byId("edit-reject").addEventListener("click", () => this.#close("Nothing was changed."));
    editor.commands.addCommand({
      name: "edit",
      bindKey: { win: "Ctrl-K", mac: "Command-K" },
      exec: () => byId("instruction").select(),
    });
    editor.on("change", () => this.#draft && this.#close("The file changed, so the edit was dropped."));
  }

  /** Whole lines, so that the model sees their indentation. With no selection, the whole file. */
  #chosenLines() {
    const { session, selection } = this.#editor;
    const { start, end } = selection.getRange();
    const [first, last] = selection.isEmpty()
      ? [0, session.getLength() - 1]
      : [start.row, end.row - (end.column === 0)];
    return new Range(first, 0, last, session.getLine(last).length);
  }

  async #rewrite() {
    const instruction = byId("instruction").value.trim();
    if (!this.#runner.ready || !instruction) return;
    const { session } = this.#editor;
    const range = this.#chosenLines();
    const text = session.getTextRange(range);
    const draft = (this.#draft = { range, text: "" });
    const preview = byId("edit-preview");
    const note = byId("editor-note");

    session.removeMarker(this.#marker);
    this.#marker = session.addMarker(range, "written", "fullLine");
    preview.replaceChildren();
    byId("edit-review").hidden = false;
    byId("edit-accept").disabled = true;
    const show = (piece) => {
      draft.text += piece;
      preview.append(piece);
      preview.scrollTop = preview.scrollHeight;
    };
    const frame = { type: "edit", path: FILE_NAME, text, instruction };
    const ending = await this.#runner.run(frame, show, note);

    if (this.#draft !== draft) return;
    if (ending.finish_reason !== "stop") return this.#close(`${note.textContent} Nothing was changed.`);
    if (draft.text === text) return this.#close(`${note.textContent} The model changed nothing.`);
    preview.replaceChildren(...markNewLines(text, draft.text));
    preview.querySelector("ins")?.scrollIntoView({ block: "nearest" });
    byId("edit-accept").disabled = false;
    byId("edit-accept").focus();
  }

  #accept() {
    const { range, text } = this.#draft;
    this.#close("Changed. One undo takes it back.");
    this.#editor.session.replace(range, text);
    this.#editor.clearSelection();
    this.#editor.focus();
  }

  #close(reason) {
    if (byId("edit-review").contains(document.activeElement)) this.#editor.focus();
    this.#draft = null;
    this.#runner.stop();
    this.#editor.session.removeMarker(this.#marker);
    byId("edit-review").hidden = true;
    byId("editor-note").textContent = reason;
  }
}

function markNewLines(before, after) {
  const old = new Set(before.split("\n"));
  return after.split("\n").map((line) => (old.has(line) ? `${line}\n` : element("ins", "", `${line}\n`)));
}
