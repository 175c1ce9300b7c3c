// Runs one pane's requests, one at a time: its start and stop buttons, the speed strip, and text
// handed over once per animation frame, however fast the tokens come.

import { Meter, formatRate } from "./speed.js";

const ENDINGS = { stop: "", length: " It reached its length limit.", cancelled: " Stopped." };

export class Runner {
  #socket;
  #speed;
  #startButtons;
  #stopButton;
  #cancel = null;

  /** The first of `startButtons` gives way to `stopButton` while a request runs. */
  constructor(socket, speed, startButtons, stopButton) {
    this.#socket = socket;
    this.#speed = speed;
    this.#startButtons = startButtons;
    this.#stopButton = stopButton;
    socket.addEventListener("change", () => this.#showButtons());
    stopButton.addEventListener("click", () => this.stop());
    // Caught on its way down, because in the editor Escape would move the focus out.
    const stopOnEscape = (event) => {
      if (event.key !== "Escape" || this.#cancel === null) return;
      event.stopPropagation();
      this.stop();
    };
    addEventListener("keydown", stopOnEscape, { capture: true });
  }

  get ready() {
    return this.#socket.state === "open" && this.#cancel === null;
  }

  stop() {
    this.#cancel?.();
  }

  /**
   * Sends `frame`. `onText` gets each new piece of the reply, and `note` is the element that says
   * how it is going. Resolves to the `done` or `error` frame.
   */
  run(frame, onText, note) {
    const meter = new Meter();
    let unpainted = "";
    let painting = 0;

    const say = (text) => (note.textContent = text);
    const paint = () => {
      cancelAnimationFrame(painting);
      painting = 0;
      if (unpainted) onText(unpainted);
      unpainted = "";
      this.#speed.showLive(meter);
    };

    note.classList.remove("problem");
    return new Promise((resolve) => {
      this.#cancel = this.#socket.request(frame, (reply) => {
        if (reply.type === "queued") {
          say(reply.position ? `Waiting behind ${reply.position} more…` : "Waiting for the model…");
        } else if (reply.type === "delta") {
          if (meter.tokens === 0) say("Writing…");
          meter.add(reply.tokens);
          unpainted += reply.text;
          painting ||= requestAnimationFrame(paint);
        } else if (reply.type === "done" || reply.type === "error") {
          paint();
          this.#finish(reply, note);
          resolve(reply);
        }
      });
      this.#showButtons();
    });
  }

  #finish(ending, note) {
    if (ending.type === "done") {
      this.#speed.showFinal(ending.stats);
      note.textContent = summary(ending);
    } else {
      this.#speed.clear();
      note.textContent = ending.message;
      note.classList.add("problem");
    }
    this.#cancel = null;
    this.#showButtons();
  }

  #showButtons() {
    const [start] = this.#startButtons;
    const running = this.#cancel !== null;
    const hadFocus = [start, this.#stopButton].includes(document.activeElement);
    for (const button of this.#startButtons) button.disabled = !this.ready;
    start.hidden = running;
    this.#stopButton.hidden = !running;
    if (hadFocus) (running ? this.#stopButton : start).focus();
  }
}

function summary({ stats, finish_reason, notice }) {
  const count = `${stats.output_tokens} ${stats.output_tokens === 1 ? "token" : "tokens"}`;
  const rate = stats.tokens_per_second === null ? "" : ` at ${formatRate(stats.tokens_per_second)}`;
  return `${count}${rate}.${ENDINGS[finish_reason] ?? ""} ${notice ?? ""}`.trim();
}
