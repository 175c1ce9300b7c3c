// The workspace that this page shows: its list of files, and the buffers of those that were opened.

import { Refusal, call } from "../server/http.js";
import { Emitter } from "../ui/emitter.js";
import { reporting, toast } from "../ui/toasts.js";
import { Buffer } from "./buffer.js";
import { Drafts } from "./drafts.js";

const POLL_MS = 3000; // for other browsers: the tabs of this one tell each other at once

/**
 * Emits "files" when the list or the name changes, and "state" when a buffer's state does.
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
  #otherTabs;

  constructor(description) {
    super();
    this.id = description.id;
    this.example = description.example;
    this.#drafts = new Drafts(this.id);
    this.#take(description);
    this.#otherTabs = new BroadcastChannel(this.id);
    this.#otherTabs.onmessage = () => this.refresh();
    setInterval(() => document.hidden || this.refresh(), POLL_MS);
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
    const stuck = this.buffers.find(({ state }) => state !== "saved" && state !== "saving");
    if (!stuck) return;
    const choose = "Choose between your version and the other tab's.";
    const why = stuck.state === "conflict" ? choose : stuck.refusal.message;
    throw new Refusal(stuck.state, `${stuck.file.path} is not saved. ${why}`);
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
    this.#otherTabs.postMessage("changed");
  }

  async refresh() {
    try {
      const description = await call("GET", this.route(`?revision=${this.#revision}`));
      if (description.files) this.#take(description);
      this.emit("found", true);
      for (const buffer of this.buffers) if (buffer.isShutOut) buffer.sync();
    } catch (error) {
      if (error.name !== "Refusal") throw error;
      if (error.code === "no_such_workspace") this.emit("found", false);
    }
  }

  /** Takes up what earlier pages typed and could not save. Returns the files that this changed. */
  async recoverDrafts() {
    const recovered = [];
    await this.#drafts.recover(async (draft) => {
      const file = this.files.get(draft.id);
      recovered.push(file ?? (await this.#bringBack(draft.path, draft.text)));
      return !file || (await this.buffer(file)).recover(draft);
    });
    return recovered;
  }

  async #load(file) {
    const route = this.route(`files/${file.id}`);
    const buffer = new Buffer(file, await call("GET", route), route, this.#drafts);
    buffer.on("state", () => this.emit("state"));
    buffer.on("saved", () => this.#otherTabs.postMessage("changed"));
    buffer.on(
      "orphaned",
      reporting(() => this.#orphaned(buffer)),
    );
    this.#buffers.set(file.id, buffer);
    buffer.update(this.files.get(file.id) ?? file);
    return buffer;
  }

  #take({ name, revision, files }) {
    if (revision <= this.#revision) return; // answers may overtake each other
    const isSame =
      name === this.name &&
      files.length === this.files.size &&
      files.every(({ id, path }) => this.files.get(id)?.path === path);
    this.name = name;
    this.#revision = revision;
    this.files = new Map(files.map((file) => [file.id, file]));
    this.#byPath = new Map(files.map((file) => [file.path, file]));
    for (const buffer of this.buffers) {
      const file = this.files.get(buffer.file.id);
      if (file) buffer.update(file);
      else buffer.emit("orphaned");
    }
    if (!isSame) this.emit("files");
  }

  async #orphaned(buffer) {
    if (!this.#buffers.delete(buffer.file.id)) return;
    if (buffer.isDirty) {
      buffer.keepDraft();
      this.emit("returned", await this.#bringBack(buffer.file.path, buffer.text));
    }
    this.#close(buffer);
  }

  #close(buffer) {
    this.#buffers.delete(buffer.file.id);
    buffer.close();
    this.emit("state");
  }

  async #bringBack(path, text) {
    await this.refresh();
    let free = path;
    while (this.fileAt(free)) free = free.replace(/(\.[^./]*)?$/, "_recovered$1");
    const file = await this.create(free, text);
    toast(`${path} was deleted in another tab while you typed in it. Your text is in ${free}.`);
    return file;
  }
}
