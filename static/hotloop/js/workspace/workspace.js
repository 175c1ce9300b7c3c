// The workspace that this page shows: its list of files, and the buffers of those that were opened.

import { Refusal, call } from "../server/http.js";
import { Emitter } from "../ui/emitter.js";
import { oneAtATime } from "../ui/once.js";
import { reporting, toast } from "../ui/toasts.js";
import { Buffer } from "./buffer.js";
import { Drafts } from "./drafts.js";

const POLL_MS = 3000; // for other browsers: the tabs of this one tell each other at once
const POLL_TIMEOUT_MS = 15_000; // a browser has few connections, and saves need one

/**
 * Emits "files" when the list or the name changes, and "state" when a buffer's state does.
 * It emits "revision" at any change, and "returned" with a file that got unsaved text back.
 * Each time that the server is asked for it, it emits "found", with whether it was.
 */
export class Workspace extends Emitter {
  /** By id, in the order in which they were made. */
  files = new Map();
  #byPath = new Map();
  #buffers = new Map();
  #loading = new Map();
  #revision = -1;
  #drafts;
  #hasWaitingDrafts = false;
  #otherTabs;

  constructor(description) {
    super();
    this.id = description.id;
    this.example = description.example;
    this.#drafts = new Drafts(this.id);
    this.#take(description);
    this.#otherTabs = new BroadcastChannel(this.id);
    this.#otherTabs.onmessage = () => this.refresh();
    const poll = oneAtATime(() => this.refresh());
    setInterval(() => document.hidden || poll(), POLL_MS);
    const keepDrafts = () => this.buffers.filter((buffer) => !buffer.keepDraft()).length === 0;
    addEventListener("beforeunload", (event) => keepDrafts() || event.preventDefault());
    addEventListener("pagehide", keepDrafts);
    document.addEventListener("visibilitychange", () =>
      document.hidden ? keepDrafts() : this.refresh(),
    );
  }

  get buffers() {
    return [...this.#buffers.values()];
  }

  route(rest = "") {
    return `${this.id}/${rest}`;
  }

  fileAt(path) {
    return this.#byPath.get(path);
  }

  /** The buffer of a file that is text. */
  async buffer(file) {
    if (this.#buffers.has(file.id)) return this.#buffers.get(file.id);
    if (!this.#loading.has(file.id)) {
      this.#loading.set(
        file.id,
        this.#load(file).finally(() => this.#loading.delete(file.id)),
      );
    }
    return this.#loading.get(file.id);
  }

  /** Resolves once the server has all that was typed, and is refused if it can't. */
  async flush() {
    await Promise.all(this.buffers.filter((one) => one.state !== "saved").map((one) => one.sync()));
    this.buffers.forEach(requireSaved);
  }

  /** The buffer of a file, once it and the server have the same text. Refused if they can't. */
  async currentBuffer(file) {
    const buffer = await this.buffer(file);
    await buffer.catchUp();
    requireSaved(buffer);
    return buffer;
  }

  async create(path, text = "") {
    this.changedTo(await call("POST", this.route("files"), { path, text }));
    return this.fileAt(path);
  }

  async move(path, to) {
    if (path !== to) this.changedTo(await call("PATCH", this.route("files"), { path, to }));
  }

  async remove(path) {
    const description = await call("DELETE", this.route("files"), { path });
    for (const buffer of this.buffers) {
      if (`${buffer.file.path}/`.startsWith(`${path}/`)) this.#close(buffer);
    }
    this.changedTo(description);
  }

  async rename(name) {
    this.changedTo(await call("PATCH", this.route(), { name }));
  }

  /** Takes the server's answer to a change that this page made. */
  changedTo(description) {
    this.#take(description);
    this.tellOtherTabs();
  }

  tellOtherTabs() {
    this.#otherTabs.postMessage("changed");
  }

  async refresh() {
    try {
      const route = this.route(`?revision=${this.#revision}`);
      const description = await call("GET", route, undefined, { timeoutMs: POLL_TIMEOUT_MS });
      if (description.files) this.#take(description);
      this.emit("found", true);
      for (const buffer of this.buffers) if (buffer.isShutOut) buffer.sync();
      if (this.#hasWaitingDrafts) this.recoverDrafts();
    } catch (error) {
      if (error.name !== "Refusal") throw error;
      if (error.code === "no_such_workspace") this.emit("found", false);
    }
  }

  /** Takes up what earlier pages typed and could not save. What has to wait is taken up later. */
  recoverDrafts = oneAtATime(() => {
    this.#hasWaitingDrafts = false;
    return this.#drafts.recover(async (draft) => {
      const isTaken = await reporting(() => this.#recover(draft))();
      this.#hasWaitingDrafts ||= !isTaken;
      return isTaken;
    });
  });

  async #recover(draft) {
    if (!this.files.has(draft.id)) await this.refresh(); // it may be newer than this list
    let file = this.files.get(draft.id);
    if (file && !(await (await this.buffer(file)).recover(draft))) return false;
    if (!file) {
      file = await this.#makeAgain(draft.path, () => draft.text);
      toast(`${draft.path} was deleted before its changes were saved. They are in ${file.path}.`);
    }
    this.emit("returned", file);
    return true;
  }

  async #load(file) {
    const route = this.route(`files/${file.id}`);
    const buffer = new Buffer(file, await call("GET", route), route, this.#drafts);
    buffer.on("state", () => this.emit("state"));
    buffer.on("saved", () => this.tellOtherTabs());
    buffer.on(
      "orphaned",
      reporting(() => this.#orphaned(buffer)),
    );
    this.#buffers.set(file.id, buffer);
    buffer.update(this.files.get(file.id) ?? file);
    return buffer;
  }

  #take({ name, revision, runs_revision, files }) {
    if (revision <= this.#revision) return; // answers may overtake each other
    const isSame =
      name === this.name &&
      files.length === this.files.size &&
      files.every(({ id, path }) => this.files.get(id)?.path === path);
    this.name = name;
    this.#revision = revision;
    this.runsRevision = runs_revision;
    this.files = new Map(files.map((file) => [file.id, file]));
    this.#byPath = new Map(files.map((file) => [file.path, file]));
    for (const buffer of this.buffers) {
      const file = this.files.get(buffer.file.id);
      if (file) buffer.update(file);
      else buffer.emit("orphaned");
    }
    if (!isSame) this.emit("files");
    this.emit("revision");
  }

  async #orphaned(buffer) {
    if (!this.#buffers.delete(buffer.file.id)) return;
    if (buffer.isDirty) {
      buffer.keepDraft();
      const { path } = buffer.file;
      const file = await this.#makeAgain(path, () => buffer.text);
      toast(
        `${path} was deleted in another tab while you typed in it. Your text is in ${file.path}.`,
      );
      this.emit("returned", file);
    }
    this.#close(buffer);
  }

  #close(buffer) {
    this.#buffers.delete(buffer.file.id);
    buffer.close();
    this.emit("state");
  }

  /** Makes a deleted file again. Its text is read last, when its tab has closed and typing ended. */
  async #makeAgain(path, readText) {
    await this.refresh();
    let free = path;
    while (this.fileAt(free)) free = free.replace(/(\.[^./]*)?$/, "_recovered$1");
    return this.create(free, readText());
  }
}

function requireSaved({ state, file, refusal }) {
  if (state === "saved" || state === "saving") return;
  const why = state === "conflict" ? "Choose between its two versions first." : refusal.message;
  throw new Refusal(state, `${file.path} is not saved. ${why}`);
}
