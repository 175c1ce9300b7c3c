// The page's one connection to /ws/v1/. It reconnects by itself, and fires "change" as it does.

const RETRY_MS = [250, 500, 1000, 2000];

export class Socket extends EventTarget {
  /** "connecting" at first, and then "open" or "offline". */
  state = "connecting";
  #socket;
  #listeners = new Map();
  #nextId = 1;
  #failures = 0;

  constructor() {
    super();
    this.#connect();
  }

  /** Sends a request, and passes each reply to `listener`. Returns a function that cancels it. */
  request(frame, listener) {
    const id = this.#nextId++;
    this.#listeners.set(id, listener);
    this.#socket.send(JSON.stringify({ ...frame, id }));
    return () => {
      if (this.#listeners.has(id)) this.#socket.send(JSON.stringify({ type: "cancel", id }));
    };
  }

  #connect() {
    const scheme = location.protocol === "https:" ? "wss:" : "ws:";
    this.#socket = new WebSocket(`${scheme}//${location.host}/ws/v1/`);
    this.#socket.onmessage = ({ data }) => this.#deliver(JSON.parse(data));
    this.#socket.onopen = () => {
      this.#failures = 0;
      this.#become("open");
    };
    this.#socket.onclose = () => {
      this.#become("offline");
      const message = "The connection was lost before the reply ended. Try again once it is back.";
      for (const id of this.#listeners.keys()) this.#deliver({ type: "error", id, message });
      setTimeout(() => this.#connect(), RETRY_MS[this.#failures++] ?? RETRY_MS.at(-1));
    };
  }

  #deliver(reply) {
    const listener = this.#listeners.get(reply.id);
    if (reply.type === "done" || reply.type === "error") this.#listeners.delete(reply.id);
    listener?.(reply);
  }

  #become(state) {
    this.state = state;
    this.dispatchEvent(new Event("change"));
  }
}
