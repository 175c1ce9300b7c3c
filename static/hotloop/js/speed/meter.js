// Counts one reply's tokens as they reach the page.

const WINDOW_MS = 1000;
// Over a shorter time, two batches that arrive together would make any figure at all.
const SHORTEST_MS = 100;

export class Meter {
  tokens = 0;
  /** Tokens a second, over the last second. */
  rate = null;
  #marks = [];

  add(tokens) {
    const now = performance.now();
    this.tokens += tokens;
    this.#marks.push({ at: now, tokens: this.tokens });
    while (this.#marks.length > 2 && now - this.#marks[1].at >= WINDOW_MS) this.#marks.shift();
    const [oldest] = this.#marks;
    if (now - oldest.at >= SHORTEST_MS) {
      this.rate = (1000 * (this.tokens - oldest.tokens)) / (now - oldest.at);
    }
  }
}
