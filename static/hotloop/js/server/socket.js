// The page's one connection to /ws/v1/, through which it gets all that the model writes.
// It reconnects by itself, and emits "change" as it does, and "ending" as each request ends.

import { Emitter } from "../ui/emitter.js";
import { socketUrl } from "./http.js";

const RETRY_MS = [250, 500, 1000, 2000];
const UNAUTHORIZED = 4401;
const LOST = {
  type: "error",
  code: "offline",
  message: "The connection was lost. Try again once it is back.",
};

export const isEnding = (reply) => reply.type === "done" || reply.type === "error";

export class Socket extends Emitter {
  /** "connecting" at first, and then "open", "offline" or "signed_out". */
  state = "connecting";
  #socket;
  #listeners = new Map();
  #early = []; // what was sent before the first connection stood
  #nextId = 1;
  #failures = 0;

  constructor() {
    super();
    this.#connect();
  }

  /** Sends a request. `listener` gets each reply, and always an ending. */
  request(frame, listener) {
    const id = this.#nextId++;
    const socket = this.#socket;
    this.#listeners.set(id, listener);
    if (this.state === "open" || this.state === "connecting") this.#send({ ...frame, id });
    else queueMicrotask(() => this.#deliver({ ...LOST, id }));
    return {
      cancel: () => this.#listeners.has(id) && this.#send({ type: "cancel", id }),
      // Only the connection that made a request knows its id.
      rate: (accepted) => socket === this.#socket && this.#send({ type: "feedback", id, accepted }),
    };
  }

  /** Call this on learning that the server knows this browser, as it may again after a sign-in. */
  resume() {
    if (this.state !== "signed_out" || this.#socket.readyState !== WebSocket.CLOSED) return;
    this.#connect();
  }

  #send(frame) {
    // Half of a surrogate pair, as a cut may leave, would make the whole frame unreadable.
    const text = JSON.stringify(frame, (_, value) => value?.toWellFormed?.() ?? value);
    if (this.state === "open") this.#socket.send(text);
    else if (this.state === "connecting") this.#early.push(text);
  }

  #connect() {
    this.#socket = new WebSocket(socketUrl("/ws/v1/"));
    this.#socket.onmessage = ({ data }) => this.#deliver(JSON.parse(data));
    this.#socket.onopen = () => {
      this.#failures = 0;
      for (const text of this.#early.splice(0)) this.#socket.send(text);
      this.#become("open");
    };
    this.#socket.onclose = ({ code }) => {
      this.#early = [];
      this.#become(code === UNAUTHORIZED ? "signed_out" : "offline");
      for (const id of [...this.#listeners.keys()]) this.#deliver({ ...LOST, id });
      if (code === UNAUTHORIZED) return;
      setTimeout(() => this.#connect(), RETRY_MS[this.#failures++] ?? RETRY_MS.at(-1));
    };
  }

  #deliver(reply) {
    const listener = this.#listeners.get(reply.id);
    if (!listener) return;
    if (isEnding(reply)) {
      this.#listeners.delete(reply.id);
      this.emit("ending", reply);
    }
    listener(reply);
  }

  #become(state) {
    if (state === this.state) return;
    this.state = state;
    this.emit("change");
  }
}
