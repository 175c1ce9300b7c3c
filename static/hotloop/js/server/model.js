// Completions, edits and chat: each goes out with the sampling settings, and shows its speed.

export class Model {
  #socket;
  #speed;
  #sampling;

  constructor(socket, speed, sampling) {
    this.#socket = socket;
    this.#speed = speed;
    this.#sampling = sampling;
  }

  /** Calls `onText` with each piece of text and of reasoning, and then `onEnd` with the ending. */
  generate(label, frame, onText, onEnd) {
    const gauge = this.#speed.gauge(label);
    return this.#socket.request({ ...frame, ...this.#sampling.values }, (reply) => {
      if (reply.type === "queued") {
        gauge.queued(reply.position);
      } else if (reply.type === "delta") {
        gauge.add(reply.tokens);
        onText(reply.text, reply.reasoning);
      } else if (reply.type === "done" || reply.type === "error") {
        gauge.end(reply.stats);
        onEnd(reply);
      }
    });
  }
}
