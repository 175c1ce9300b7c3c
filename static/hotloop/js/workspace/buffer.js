// One file's text in this page, kept in step with the server's.
//
// A save names the version that it builds on. If the server has a newer one, the two are merged
// and the person is told. If they collide, nothing is saved until the person has chosen.

import { merge } from "../diff/hunks.js";
import { modeOf } from "../editor/highlight.js";
import { History } from "../editor/history.js";
import { rewrite } from "../editor/rewrite.js";
import { call } from "../server/http.js";
import { Emitter } from "../ui/emitter.js";
import { moment } from "../ui/format.js";
import { toast } from "../ui/toasts.js";

const SAVE_DELAY_MS = 400;
const RETRY_MS = 2000;
const TIMEOUT_MS = 8000; // doubled each time that it passes, so a slow link gets through in the end
const LONGEST_TIMEOUT_MS = 128_000;
const PASSING = ["offline", "timeout", "unavailable"];
const SHUT_OUT = ["signed_out", "no_such_workspace"]; // on this machine, a guest gets the second

/** Emits "state", and "orphaned" if its file was deleted while it had something to save. */
export class Buffer extends Emitter {
  /** "saved", "saving", "offline", "conflict" or "refused". */
  state = "saved";
  /** In a conflict, the server's `text` and `version`. */
  theirs = null;
  /** In a conflict whose unsaved side was typed in a tab that has closed, the `time` of that. */
  closedTab = null;
  /** Why the last save was refused. */
  refusal = null;
  #route;
  #drafts;
  #base; // the server's text at #version
  #version;
  #sent = null; // a save whose answer hasn't come: it may or may not have been made
  #newline; // the file's line ending, which the server can't tell once the file has one line
  #history;
  #timeoutMs = TIMEOUT_MS;
  #mustPull = false;
  #isDraftDue = false;
  #asUtf8 = false;
  #closed = false;
  #timer = 0;
  #work = Promise.resolve();

  constructor(file, { text, version, newline }, route, drafts) {
    super();
    this.file = file;
    this.#route = route;
    this.#drafts = drafts;
    this.#base = text;
    this.#version = version;
    this.#newline = newline || "\n";
    this.session = ace.createEditSession(text);
    this.#history = new History(this.session);
    this.session.setUndoManager(this.#history);
    this.session.setOptions({ useWorker: false, newLineMode: "unix", mode: modeOf(file.path) });
    ace.require("ace/ext/whitespace").detectIndentation(this.session);
    this.session.on("change", () => this.#changed());
  }

  get text() {
    return this.session.getValue();
  }

  get isDirty() {
    return this.#sent !== null || this.text !== this.#base;
  }

  /** Whether the last save was refused only because the server didn't know its sender. */
  get isShutOut() {
    return this.state === "refused" && SHUT_OUT.includes(this.refusal.code);
  }

  /** Saves now. It never rejects: `state` says how it went. */
  sync() {
    clearTimeout(this.#timer);
    this.#timer = 0;
    this.#work = this.#work.then(() => this.#sync());
    // A save that begins at once keeps the draft itself, and a large file's takes milliseconds.
    this.#isDraftDue = true;
    queueMicrotask(() => this.#isDraftDue && this.keepDraft());
    return this.#work;
  }

  /** Like `sync`, but asks the server for its text even if there is no news of a change. */
  catchUp() {
    this.#mustPull = true;
    return this.sync();
  }

  /** The workspace's list has news of this file. */
  update(file) {
    if (file.path !== this.file.path) this.session.setMode(modeOf(file.path));
    this.file = file;
    if (file.version > (this.theirs?.version ?? this.#version)) this.sync();
  }

  /** The merge of the text here with the server's. Only in a conflict does it have collisions. */
  merged() {
    const names = this.closedTab ? ["closed tab", "saved"] : ["yours", "other tab"];
    return merge(this.#base, this.text, this.theirs?.text ?? this.#base, names);
  }

  /** Ends a conflict. `choice` is "mine", "theirs" or "both", and is about its collisions alone. */
  resolve(choice) {
    if (!this.theirs) return;
    const merged = this.merged();
    // In two steps, so that an undo brings back the lines that were not chosen, and no others.
    this.#history.receive(merged.textFor(choice === "theirs" ? "mine" : "theirs"));
    rewrite(this.session, merged.textFor(choice));
    this.#buildOn(this.theirs);
    this.#become("saving");
    this.sync();
  }

  saveAsUtf8() {
    this.#asUtf8 = true;
    return this.sync();
  }

  /** Takes up an earlier page's draft. Resolves to false if it must wait until all is saved. */
  async recover({ base, sent, text, closedTab = null }) {
    await this.catchUp();
    if (this.state !== "saved" || this.isDirty) return false;
    const saved = { text: this.#base, version: this.#version };
    const start = baseAfter(base, sent, saved.text);
    const merged = merge(start, text, saved.text);
    if (merged.collisions.length) {
      // The saved text's other changes stay in sight, and so become part of the base.
      this.#history.receive(merged.textFor("mine"));
      this.#base = merge(start, this.text, saved.text).shared;
      [this.theirs, this.closedTab] = [saved, closedTab];
    } else if (!closedTab) {
      rewrite(this.session, merged.text);
    } else if (merged.text !== saved.text) {
      this.#history.receive(merged.text);
      const when = closedTab.time ? ` (${moment(closedTab.time)})` : "";
      toast(`${this.file.path} now has the changes that a closed tab left unsaved${when}.`);
    }
    this.sync();
    if (this.keepDraft()) return true;
    await this.#work; // with no room for a draft of its own, the old one stays until this is saved
    return !this.isDirty;
  }

  /** Returns whether the page may close now without loss. */
  keepDraft() {
    this.#isDraftDue = false;
    if (this.#closed) return true;
    const { id, path } = this.file;
    if (!this.isDirty) return (this.#drafts.drop(id), true);
    const { text, closedTab } = this;
    return this.#drafts.keep({ id, path, base: this.#base, sent: this.#sent, text, closedTab });
  }

  close() {
    this.#closed = true;
    this.#drafts.drop(this.file.id);
  }

  #changed() {
    if (this.state === "saved") this.#become("saving");
    // Not put off by further typing, so a steady typist is saved as well.
    this.#timer ||= setTimeout(() => this.sync(), SAVE_DELAY_MS);
  }

  async #sync() {
    if (this.#closed) return;
    try {
      const isBehind = this.file.version > (this.theirs?.version ?? this.#version);
      if (this.#mustPull || (isBehind && this.#sent === null)) await this.#pull();
      else if (this.theirs) this.#take(this.theirs); // typing may have ended the collision
      // What was typed before this call must be saved by it. The rest may wait for its timer.
      let isSaved = false;
      while (!this.theirs && this.isDirty && !(isSaved && this.#timer))
        isSaved = await this.#push();
      this.#become(this.theirs ? "conflict" : this.isDirty ? "saving" : "saved");
    } catch (error) {
      this.#fail(error);
    }
    this.keepDraft();
  }

  /** Returns whether it saved the text as it was when called. */
  async #push() {
    const isCurrent = this.#sent === null;
    this.#sent ??= this.text;
    this.keepDraft();
    try {
      const { text, ...file } = await this.#call("PUT", {
        text: this.#sent.toWellFormed(),
        version: this.#version,
        newline: this.#newline,
        as_utf8: this.#asUtf8,
      });
      if (file.version >= this.file.version) this.file = file;
      [this.#base, this.#version, this.#sent] = [this.#sent, file.version, null];
      if (text !== undefined) {
        this.#asUtf8 = false;
        this.#take({ text, version: file.version }); // its declaration now names UTF-8
      }
      this.emit("saved");
      return isCurrent;
    } catch (error) {
      if (error.code !== "changed") throw error;
      await this.#pull();
      return false;
    }
  }

  async #pull() {
    const theirs = await this.#call("GET");
    this.#mustPull = false;
    this.#newline = theirs.newline || this.#newline;
    if (theirs.version === this.#version && !this.theirs) return; // and `#sent` may yet arrive
    this.#base = baseAfter(this.#base, this.#sent, theirs.text);
    this.#sent = null;
    const [mine, wasDirty] = [this.text, this.isDirty];
    this.#take(theirs);
    if (wasDirty && this.text !== mine) {
      toast(`${this.file.path} was changed in another tab too. It now has both changes.`);
    }
  }

  /** Merges the server's text in, or starts a conflict. */
  #take(theirs) {
    const merged = merge(this.#base, this.text, theirs.text);
    this.theirs = theirs;
    if (merged.collisions.length) return;
    this.#buildOn(theirs);
    this.#history.receive(merged.text);
  }

  #buildOn({ text, version }) {
    [this.#base, this.#version, this.theirs, this.closedTab] = [text, version, null, null];
  }

  #call(method, body) {
    return call(method, this.#route, body, { timeoutMs: this.#timeoutMs });
  }

  #fail(error) {
    if (error.name !== "Refusal") reportError(error);
    if (error.code === "timeout")
      this.#timeoutMs = Math.min(2 * this.#timeoutMs, LONGEST_TIMEOUT_MS);
    if (PASSING.includes(error.code)) {
      this.refusal = error;
      this.#become(this.theirs ? "conflict" : "offline");
      this.#timer ||= setTimeout(() => this.sync(), RETRY_MS);
    } else if (error.code === "no_such_file") {
      this.emit("orphaned");
    } else {
      [this.refusal, this.#sent] = [error, null];
      this.#become("refused");
    }
  }

  #become(state) {
    this.state = state;
    this.emit("state");
  }
}

/** A save that got no answer may have been made. Those of its changes that `saved` has, were. */
const baseAfter = (base, sent, saved) => (sent === null ? base : merge(base, sent, saved).shared);
