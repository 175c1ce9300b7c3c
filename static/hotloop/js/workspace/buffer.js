// One file's text in this page, kept in step with the server's.
//
// A save names the version that it builds on. If the server has a newer one, the two are merged
// and the person is told. If they collide, nothing is saved until the person has chosen.

import { merge } from "../diff/hunks.js";
import { modeOf } from "../editor/highlight.js";
import { rewrite } from "../editor/rewrite.js";
import { call } from "../server/http.js";
import { Emitter } from "../ui/emitter.js";
import { toast } from "../ui/toasts.js";

const SAVE_DELAY_MS = 400;
const RETRY_MS = 2000;
const SHUT_OUT = ["signed_out", "no_such_workspace"]; // on this machine, a guest gets the second

/** Emits "state", and "orphaned" if its file was deleted while it had something to save. */
export class Buffer extends Emitter {
  /** "saved", "saving", "offline", "conflict" or "refused". */
  state = "saved";
  /** In a conflict, the server's `text` and `version`. */
  theirs = null;
  /** Why the last save was refused. */
  refusal = null;
  #route;
  #drafts;
  #base; // the server's text at #version
  #version;
  #sent = null; // a save whose answer hasn't come: it may or may not have been made
  #asUtf8 = false;
  #closed = false;
  #timer = 0;
  #work = Promise.resolve();

  constructor(file, { text, version }, route, drafts) {
    super();
    this.file = file;
    this.#route = route;
    this.#drafts = drafts;
    this.#base = text;
    this.#version = version;
    this.session = ace.createEditSession(text);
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
    return this.#work;
  }

  /** The workspace's list has news of this file. */
  update(file) {
    if (file.path !== this.file.path) this.session.setMode(modeOf(file.path));
    this.file = file;
    if (file.version > (this.theirs?.version ?? this.#version)) this.sync();
  }

  /** Ends a conflict. `choice` is "mine", "theirs" or "both". */
  resolve(choice) {
    const { text, version } = this.theirs;
    if (choice === "theirs") rewrite(this.session, text);
    if (choice === "both")
      rewrite(this.session, merge(this.#base, this.text, text, "other tab").text);
    [this.#base, this.#version, this.theirs] = [text, version, null];
    return this.sync();
  }

  saveAsUtf8() {
    this.#asUtf8 = true;
    return this.sync();
  }

  /** Takes up an earlier page's draft. Returns false if it has to wait for another's turn. */
  recover({ base, sent, text }) {
    if (this.theirs) return false;
    const theirs = { text: this.#base, version: this.#version };
    const merged = merge(sent === this.#base ? sent : base, text, this.text);
    if (merged.conflicts && this.isDirty) return false;
    rewrite(this.session, merged.conflicts ? text : merged.text);
    if (merged.conflicts) [this.#base, this.theirs] = [base, theirs];
    this.sync();
    return this.keepDraft();
  }

  /** Returns whether the page may close now without loss. */
  keepDraft() {
    if (this.#closed) return true;
    const { id, path } = this.file;
    if (!this.isDirty) return (this.#drafts.drop(id), true);
    return this.#drafts.keep({ id, path, base: this.#base, sent: this.#sent, text: this.text });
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
    this.keepDraft();
    try {
      if (this.#sent === null && this.file.version > this.#version) await this.#pull();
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
    const save = { text: this.#sent.toWellFormed(), version: this.#version, as_utf8: this.#asUtf8 };
    try {
      this.file = await call("PUT", this.#route, save);
      [this.#base, this.#version, this.#sent] = [this.#sent, this.file.version, null];
      this.emit("saved");
      return isCurrent;
    } catch (error) {
      if (error.code !== "changed") throw error;
      await this.#pull();
      return false;
    }
  }

  async #pull() {
    const theirs = await call("GET", this.#route);
    if (theirs.text === this.#sent) this.#base = this.#sent; // ours after all, with a lost answer
    this.#sent = null;
    const mine = this.text;
    const merged = merge(this.#base, mine, theirs.text);
    this.theirs = merged.conflicts ? theirs : null;
    if (this.theirs) return;
    if (mine !== this.#base && mine !== merged.text) {
      toast(`${this.file.path} was changed in another tab too. It now has both changes.`);
    }
    [this.#base, this.#version] = [theirs.text, theirs.version];
    rewrite(this.session, merged.text);
  }

  #fail(error) {
    if (error.code === "offline" || error.code === "unavailable") {
      this.refusal = error;
      this.#become("offline");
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
