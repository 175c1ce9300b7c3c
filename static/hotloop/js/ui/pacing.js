// Text can arrive far faster than a screen changes. These draw it once a frame, in bounded bites.

// At most 60 lines and 3,000 characters, which at 60 frames a second is some 30,000 tokens/s.
const BITE_LINES = /^(?:[^\n]*\n){60}/;
const BITE_CHARACTERS = 3000;
// With no backlog, a rest follows each bite and leaves the frames to typing. It is longer after a
// large bite, since nobody reads that fast.
const [REST_MS, LONG_REST_MS, LARGE_BITE] = [20, 35, 400];
const NEAR_END_PIXELS = 24;

/** Returns a function that has `paint` called before the next frame, however often it is asked. */
export function oncePerFrame(paint) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      paint();
    });
  };
}

/** Passes on all that is pushed, in order. A backlog, as after a hidden tab, takes many frames. */
export class Feed {
  #waiting = "";
  #write;
  #then = null;
  #rest = 0; // its timer
  #schedule = oncePerFrame(() => this.#drain());

  constructor(write) {
    this.#write = write;
  }

  push(text) {
    this.#waiting += text;
    if (!this.#rest) this.#schedule();
  }

  /** Calls `then` once everything has been written. */
  end(then) {
    this.#then = then;
    this.#schedule();
  }

  /** Keeps only the end of the backlog, within both bounds. Returns how many characters went. */
  shorten(lines, characters) {
    let start = this.#waiting.length;
    while (lines-- && start > 0) start = this.#waiting.lastIndexOf("\n", start - 1);
    let surplus = Math.max(0, start, this.#waiting.length - characters);
    if (surplus) surplus = this.#waiting.indexOf("\n", surplus) + 1 || surplus; // at a line's start
    this.#waiting = this.#waiting.slice(surplus);
    return surplus;
  }

  discard() {
    this.#waiting = "";
    this.#then = null;
  }

  #drain() {
    const splitsPair = this.#waiting.codePointAt(BITE_CHARACTERS - 1) > 0xffff;
    const most = this.#waiting.slice(0, BITE_CHARACTERS + splitsPair);
    const bite = BITE_LINES.exec(most)?.[0] ?? most;
    this.#waiting = this.#waiting.slice(bite.length);
    if (bite) this.#write(bite);
    if (this.#waiting || (bite && this.#then)) return this.#schedule(); // `then` gets its own frame
    if (bite) this.#restFor(bite.length > LARGE_BITE ? LONG_REST_MS : REST_MS);
    const then = this.#then;
    this.#then = null;
    then?.();
  }

  #restFor(ms) {
    this.#rest ||= setTimeout(() => {
      this.#rest = 0;
      if (this.#waiting) this.#schedule();
    }, ms);
  }
}

/** Keeps a scrolling box at its end as `content` grows, unless the reader has scrolled up. */
export class Follower {
  following = true;
  /** An element whose top is not followed out of sight. It counts until the reader scrolls on. */
  limit = null;

  constructor(box, content) {
    let top = 0;
    box.addEventListener("scroll", () => {
      const isAtEnd = box.scrollHeight - box.clientHeight - box.scrollTop < NEAR_END_PIXELS;
      if (isAtEnd) this.following = true;
      else if (box.scrollTop < top) this.following = false;
      if (this.limit && box.scrollTop > top) [this.limit, this.following] = [null, isAtEnd];
      top = box.scrollTop;
    });
    // Opening a row makes it grow too, and the reader wants to stay with that row.
    box.addEventListener("click", ({ target }) => {
      if (target.closest("summary, [aria-expanded]")) this.following = false;
    });
    const observer = new ResizeObserver(() => {
      if (!this.following) return;
      const topOf = (node) => node.getBoundingClientRect().top;
      box.scrollTop = this.limit?.isConnected
        ? box.scrollTop + topOf(this.limit) - topOf(box)
        : box.scrollHeight;
      top = box.scrollTop;
    });
    observer.observe(content);
    observer.observe(box);
  }
}
