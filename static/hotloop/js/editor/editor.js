// The Ace editor, and which files are open in it.

import { byId, setText } from "../ui/dom.js";
import { Emitter } from "../ui/emitter.js";
import { count, whole } from "../ui/format.js";
import { showPane } from "../ui/layout.js";
import { recall, remember } from "../ui/storage.js";
import { reporting, toast } from "../ui/toasts.js";
import { endUndoStepsAtJumps } from "./history.js";
import { insertCode } from "./insertion.js";
import { flash } from "./rewrite.js";

const SOURCE = /^(?!.*test).*\.(?:py|[cm]?js|[jt]sx?|rs|go|c|cpp|rb)$/;

/** Emits "open" when the open files change, and "leave" before another comes to the front. */
export class Editor extends Emitter {
  /** The ids of the files that have a tab. */
  openIds = [];
  /** The buffer in front. It is null with no file, and with one that is not text. */
  buffer = null;
  #frontId = null;
  #wantedId = null;
  #workspace;
  #blank = ace.createEditSession("");

  constructor(workspace) {
    super();
    this.#workspace = workspace;
    this.ace = ace.edit(byId("editor"), {
      theme: { cssClass: "ace-hotloop" },
      // A key types its own character and no other. Ace would add closing brackets and quotes by
      // guesses from its highlighting, which lags behind the keys and takes in ghost text.
      behavioursEnabled: false,
      showPrintMargin: false,
      fadeFoldWidgets: true,
      scrollPastEnd: 0.5,
      enableKeyboardAccessibility: true, // Escape leaves the editor, which otherwise keeps Tab
    });
    this.ace.commands.removeCommands(["showSettingsMenu", "openCommandPalette"]);
    endUndoStepsAtJumps(this.ace);
    this.ace.renderer.setScrollMargin(8, 8);
    this.ace.renderer.setPadding(10);
    this.ace.on("changeSelection", () => this.#showPosition());
    workspace.on("files", () => this.#dropDeleted());
    // Text may come back at any moment, and must not take the place of the file being typed in.
    workspace.on("returned", (file) =>
      this.ace.isFocused() && this.buffer ? this.#addTab(file) : this.open(file),
    );
    addEventListener("pagehide", () => this.#keepTabs());
  }

  /** The file in front, if there is one. */
  get file() {
    return this.#workspace.files.get(this.#frontId) ?? null;
  }

  /** Opens what was open last time, or else what is likeliest to be wanted. */
  async restore() {
    const { files, id, example } = this.#workspace;
    const kept = recall(`${id}.tabs`);
    const all = [...files.values()];
    const likely = all.find(({ path, size }) => size && SOURCE.test(path)) ?? all[0];
    const first = example ? [...files.keys()] : [likely?.id];
    this.openIds = (kept?.open ?? first).filter((one) => files.has(one));
    const front = files.get(kept?.front) ?? files.get(this.openIds[0]);
    if (!front) return this.#show(null, null);
    await this.open(front, { focus: false });
    if (kept?.cursor && this.buffer) this.#moveTo(kept.cursor.row, kept.cursor.column);
  }

  /** `line` counts from 1. */
  open = reporting(async (file, { line = null, focus = true } = {}) => {
    this.#wantedId = file.id;
    const buffer = file.encoding ? await this.#workspace.buffer(file) : null;
    if (this.#wantedId !== file.id) return; // another was asked for while this one loaded
    if (!this.openIds.includes(file.id)) this.openIds.push(file.id);
    this.#show(file.id, buffer);
    if (focus) this.focus();
    if (line === null || !buffer) return;
    this.#moveTo(line - 1, Math.max(0, buffer.session.getLine(line - 1).search(/\S/)));
    flash(buffer.session, line - 1, line - 1);
  });

  async close(id) {
    const at = this.openIds.indexOf(id);
    this.openIds = this.openIds.filter((one) => one !== id);
    if (id !== this.#frontId) return this.#show(this.#frontId, this.buffer);
    const next = this.#workspace.files.get(this.openIds[at] ?? this.openIds.at(-1));
    this.#show(null, null);
    if (next) await this.open(next, { focus: false });
  }

  focus() {
    showPane("code");
    if (this.buffer) this.ace.focus();
  }

  /** Puts code at the cursor, or in place of the selection, which it then tells of. */
  insert(code) {
    this.ace.exitMultiSelectMode();
    const replaced = this.ace.getSelectedText().replace(/\n$/, "");
    insertCode(this.buffer.session, code);
    const lines = count(replaced.split("\n").length, "line");
    if (replaced) toast(`Replaced the selection (${lines}). Undo brings it back.`);
    this.focus();
    this.ace.renderer.scrollCursorIntoView();
  }

  #addTab({ id }) {
    if (!this.openIds.includes(id)) this.openIds.push(id);
    this.#show(this.#frontId, this.buffer);
  }

  #moveTo(row, column) {
    this.ace.resize(true);
    this.ace.gotoLine(row + 1, column, false);
  }

  #show(id, buffer) {
    if (buffer !== this.buffer) this.emit("leave");
    this.#frontId = id;
    this.buffer = buffer;
    this.ace.setSession(buffer?.session ?? this.#blank);
    this.ace.setOption("textInputAriaLabel", `Code editor, ${this.file?.path ?? "no file"}`);
    byId("editor").hidden = !buffer;
    byId("no-file").hidden = id !== null;
    byId("not-text").hidden = id === null || buffer !== null;
    if (buffer) this.ace.resize();
    this.#showPosition();
    this.#keepTabs();
    this.emit("open");
  }

  #dropDeleted() {
    const gone = this.openIds.filter((id) => !this.#workspace.files.has(id));
    this.openIds = this.openIds.filter((id) => id === this.#frontId || !gone.includes(id));
    if (gone.includes(this.#frontId)) this.close(this.#frontId);
    else this.#show(this.#frontId, this.buffer);
  }

  #showPosition() {
    const { row, column } = this.ace.getCursorPosition();
    setText(byId("position"), this.buffer ? `Ln ${whole(row + 1)}, Col ${column + 1}` : "");
  }

  #keepTabs() {
    const cursor = this.ace.getCursorPosition();
    remember(`${this.#workspace.id}.tabs`, { open: this.openIds, front: this.#frontId, cursor });
  }
}
