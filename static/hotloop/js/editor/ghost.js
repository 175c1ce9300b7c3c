// Ghost text. A suggestion belongs to the place where it was asked for, and lives only while all
// that has changed since is that its own first characters were typed there.

import { byId } from "../ui/dom.js";
import { oncePerFrame } from "../ui/pacing.js";
import { recall, remember } from "../ui/storage.js";
import { asOneUndo } from "./rewrite.js";

const PAUSE_MS = 90;
const TYPING = new Set(["insertstring", "backspace", "indent"]);
const ONLY_CLOSERS = /^[\s)\]}"'`:;,]*$/;
const NEXT_WORD = /^\s*(?:[\p{L}\p{N}_]+|[^\s\p{L}\p{N}_]+)?/u;
// The prefix starts at a multiple of this, so that it seldom moves and the worker's cache holds.
const ROW_STEP = 64;
const ROWS_AFTER = 64;
const CONTEXT_FILES = 3;
const CONTEXT_FILE_BYTES = 6000;

const isSamePlace = (a, b) => a.row === b.row && a.column === b.column;

export class Ghost {
  /** Its `text` so far, what was `typed` of it, the place `at` which that ends, and its `request`. */
  #suggestion = null;
  #timer = 0;
  #editor;
  #ace;
  #parts;
  #paint = oncePerFrame(() => this.#draw());

  constructor(editor, { workspace, model, status }) {
    this.#editor = editor;
    this.#ace = editor.ace;
    this.#parts = { workspace, model, status };
    this.#ace.on("change", (delta) => this.#changed(delta));
    // After the command that moved it: in the middle of one, the cursor is anywhere.
    this.#ace.on("changeSelection", () => queueMicrotask(() => this.#cursorMoved()));
    this.#ace.on("blur", () => this.#drop());
    editor.on("leave", () => this.#drop());
    this.#ace.commands.on("afterExec", ({ command }) => TYPING.has(command.name) && this.#typed());
    this.#bindKeys();

    const toggle = byId("suggest");
    toggle.checked = recall("suggest") ?? true;
    toggle.addEventListener("change", () => remember("suggest", toggle.checked));
  }

  /** What is left of the suggestion. */
  get #rest() {
    const { text, typed } = this.#suggestion ?? { text: "", typed: "" };
    return text.startsWith(typed) ? text.slice(typed.length) : "";
  }

  #bindKeys() {
    const keys = new (ace.require("ace/keyboard/hash_handler").HashHandler)();
    const shown = () => this.#rest.trim() !== "" && Boolean(this.#suggestion.wasShown);
    const isForTab = () => shown() && !this.#isIndenting;
    const command = (name, bindKey, exec, isAvailable) => ({ name, bindKey, exec, isAvailable });
    const takeWord = () => this.#take(NEXT_WORD.exec(this.#rest)[0]);
    keys.addCommands([
      command("takeSuggestion", "Tab", () => this.#take(this.#rest), isForTab),
      command("takeWord", { win: "Ctrl-Right", mac: "Command-Right" }, takeWord, shown),
      command(
        "dropSuggestion",
        "Esc",
        () => this.#drop(),
        () => this.#suggestion || this.#timer,
      ),
      command("suggest", "Alt-\\", () => this.#ask()),
    ]);
    this.#ace.keyBinding.addKeyboardHandler(keys);
  }

  /** Whether Tab means indentation: the line is blank so far, and the suggestion indents it too. */
  get #isIndenting() {
    const { session } = this.#ace;
    const { row, column } = this.#suggestion.at;
    const isBlank = !session.getLine(row).slice(0, column).trim();
    return isBlank && this.#rest.startsWith(session.getTabString());
  }

  #changed({ action, start, end, lines }) {
    const suggestion = this.#suggestion;
    if (!suggestion) return;
    this.#ace.removeGhostText();
    const text = lines.join("\n");
    if (action === "insert" && isSamePlace(start, suggestion.at)) {
      suggestion.typed += text;
      suggestion.at = { ...end };
    } else if (action === "remove" && isSamePlace(end, suggestion.at)) {
      if (!suggestion.typed.endsWith(text)) return this.#drop();
      suggestion.typed = suggestion.typed.slice(0, -text.length);
      suggestion.at = { ...start };
    } else {
      return this.#drop();
    }
    this.#check();
  }

  /** Drops a suggestion that was typed to its end, or away from. */
  #check() {
    const { text, typed, isWhole } = this.#suggestion;
    if (this.#rest || (!isWhole && typed.startsWith(text))) return this.#paint();
    this.#suggestion.wasTaken ||= text !== "" && typed.startsWith(text);
    this.#drop();
  }

  #cursorMoved() {
    if (!this.#suggestion) return;
    const { selection } = this.#ace;
    if (!selection.isEmpty() || !isSamePlace(selection.getCursor(), this.#suggestion.at)) {
      this.#drop();
    }
  }

  #typed() {
    clearTimeout(this.#timer);
    this.#timer = 0;
    if (this.#suggestion || !byId("suggest").checked) return;
    const at = this.#ace.getCursorPosition();
    this.#timer = setTimeout(() => {
      this.#timer = 0;
      const after = this.#ace.session.getLine(at.row).slice(at.column);
      if (isSamePlace(at, this.#ace.getCursorPosition()) && ONLY_CLOSERS.test(after)) this.#ask();
    }, PAUSE_MS);
  }

  #ask() {
    this.#drop();
    const { model, status } = this.#parts;
    if (!status.canGenerate || !this.#ace.selection.isEmpty() || this.#ace.inMultiSelectMode)
      return;
    const at = this.#ace.getCursorPosition();
    const suggestion = { text: "", typed: "", at, isWhole: false };
    const update = (change) => {
      if (this.#suggestion !== suggestion) return;
      const wasOvertaken = suggestion.typed !== "";
      Object.assign(suggestion, change);
      this.#check();
      if (!this.#suggestion && wasOvertaken) this.#typed();
    };
    suggestion.request = model.generate(
      "Suggestion",
      this.#frame(at),
      (text) => update({ text: suggestion.text + text }),
      ({ type }) => update(type === "done" ? { isWhole: true } : { isWhole: true, text: "" }),
    );
    this.#suggestion = suggestion;
  }

  #frame({ row, column }) {
    const { session } = this.#ace;
    const first = Math.max(0, Math.floor(row / ROW_STEP) - 1) * ROW_STEP;
    const line = session.getLine(row);
    const after = session.getLines(row + 1, row + ROWS_AFTER);
    return {
      type: "complete",
      path: this.#editor.file.path,
      prefix: [...session.getLines(first, row).slice(0, -1), line.slice(0, column)].join("\n"),
      suffix: [line.slice(column), ...after].join("\n"),
      context: this.#context(),
    };
  }

  /** Other open files, for a model that was trained to read them. */
  #context() {
    const { workspace, status } = this.#parts;
    if (!status.worker?.fill_in_middle) return [];
    return workspace.buffers
      .filter((one) => one !== this.#editor.buffer && this.#editor.openIds.includes(one.file.id))
      .filter(({ file }) => file.size <= CONTEXT_FILE_BYTES)
      .slice(-CONTEXT_FILES)
      .map(({ file, text }) => ({ path: file.path, text }));
  }

  #take(text) {
    const { session } = this.#ace;
    const { at } = this.#suggestion;
    const isAll = text === this.#rest;
    this.#suggestion.wasTaken = true;
    asOneUndo(session, () => session.insert(at, text));
    if (isAll) this.#drop();
    this.#ace.renderer.scrollCursorIntoView();
  }

  #draw() {
    const rest = this.#rest;
    byId("ghost-keys").hidden = !rest.trim();
    if (!rest.trim()) return this.#ace.removeGhostText();
    this.#suggestion.wasShown = true;
    this.#ace.setGhostText(rest, this.#suggestion.at);
  }

  #drop() {
    clearTimeout(this.#timer);
    this.#timer = 0;
    if (!this.#suggestion) return;
    const { request, wasShown, wasTaken } = this.#suggestion;
    this.#suggestion = null;
    request.cancel();
    if (wasShown) request.rate(Boolean(wasTaken));
    this.#draw();
  }
}
