// Whether the server, the model and the sandbox can be used, and the banner that says when not.

import { byId, setText } from "../ui/dom.js";
import { Emitter } from "../ui/emitter.js";
import { call } from "./http.js";

const POLL_MS = 2000;
const QUEUE_FULL_MS = 15_000;

// These leave completions and chats working.
const BESIDE_MODEL = ["disk_full", "database_locked", "database_down", "runs_stalled"];

const FACES = {
  connecting: ["Connecting", ""],
  ok: ["Ready", ""],
  loading: [
    "Model loading",
    "You can edit and run code meanwhile. Requests wait for the model, up to two minutes.",
  ],
  no_worker: [
    "Worker down",
    "No inference worker is running, and Hotloop's terminal says why. You can still edit and run code.",
  ],
  unavailable: ["Redis down", "Nothing can be generated until it is back. Your files are safe."],
  disk_full: [
    "Disk full",
    "The server's disk is full. This browser holds your changes, and runs wait, until it has room.",
  ],
  database_locked: [
    "Database locked",
    "Another program has locked it. This browser holds your changes, and runs wait, until it is free.",
  ],
  database_down: [
    "Database down",
    "It isn't answering. This browser holds your changes, and runs wait, until it is back.",
  ],
  runs_stalled: ["Agent restarting", "It stopped answering. New runs wait for it, and the rest works."],
  offline: [
    "Reconnecting",
    "The server isn't answering. Keep typing: this browser holds your changes until it is back.",
  ],
  signed_out: ["Signed out", "This browser holds your changes until you are back."],
  no_workspace: [
    "Workspace gone",
    "It was deleted, or belongs to an account that is signed out. Copy what you still need.",
  ],
  queue_full: ["Queue full", "Too many requests are waiting for the model. Try again shortly."],
  sandbox_off: ["Sandbox off", "Run, Run tests and the agent are off."],
};

/** Emits "change". */
export class Status extends Emitter {
  /** A worker that is ready, as /health describes it. */
  worker = null;
  /** The `name` and `host` of the outside model that this visitor's runs use, if any. */
  outsideModel = null;
  /** Why no code can run, if that is so. */
  sandboxProblem = null;
  #socket;
  #health = "connecting";
  #queueFullUntil = 0;
  #hasWorkspace = true;
  #timer;

  constructor(socket) {
    super();
    this.#socket = socket;
    socket.on("change", () => (this.#show(), this.#poll(), this.#askSandbox()));
    socket.on("ending", ({ type, code }) => {
      if (code === "queue_full") this.#queueFullUntil = Date.now() + QUEUE_FULL_MS;
      else if (type === "done") this.#queueFullUntil = 0;
      this.#show();
    });
    document.addEventListener("visibilitychange", () => this.#poll());
  }

  get canGenerate() {
    const hasModel = this.#health === "ok" || (BESIDE_MODEL.includes(this.#health) && !!this.worker);
    return this.#socket.state === "open" && hasModel;
  }

  get isQueueFull() {
    return Date.now() < this.#queueFullUntil;
  }

  /** The workspace's own requests tell when it is gone, and when a lost login is back. */
  watch(workspace) {
    workspace.on("found", (isFound) => {
      if (isFound) this.#socket.resume();
      if (isFound === this.#hasWorkspace) return;
      this.#hasWorkspace = isFound;
      this.#show();
    });
    this.#socket.on("change", () => this.#socket.state === "signed_out" && workspace.refresh());
  }

  get #state() {
    if (this.#socket.state !== "open") return this.#socket.state;
    if (!this.#hasWorkspace) return "no_workspace";
    if (this.#health !== "ok") return this.#health;
    if (this.isQueueFull) return "queue_full";
    return this.sandboxProblem ? "sandbox_off" : "ok";
  }

  async #poll() {
    clearTimeout(this.#timer);
    if (document.hidden || this.#socket.state !== "open") return;
    const health = await fetch("/health")
      .then((response) => response.json())
      .catch(() => ({ status: "offline" }));
    this.#health = health.status;
    if ("outside_model" in health) this.outsideModel = health.outside_model;
    this.worker = health.workers?.find(({ state }) => state === "ready") ?? null;
    this.#show();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#poll(), POLL_MS);
  }

  async #askSandbox() {
    if (this.#socket.state !== "open") return;
    this.sandboxProblem = (await call("GET", "sandbox").catch(() => ({}))).problem ?? null;
    this.#show();
  }

  #show() {
    const state = this.#state;
    const [label, advice] = FACES[state] ?? FACES.offline;
    byId("status").dataset.state = byId("banner").dataset.state = state;
    setText(byId("status"), label);
    byId("banner").hidden = !advice;
    byId("sign-in").hidden = state !== "signed_out";
    setText(byId("banner-title"), label);
    const reason = state === "sandbox_off" ? ` ${this.sandboxProblem}` : "";
    setText(byId("banner-text"), advice + reason);
    this.emit("change");
  }
}
