// Text can arrive far faster than a screen changes. These draw it once a frame, in bounded bites.

// At most 50 lines and 2,500 characters, which at 60 frames a second is some 25,000 tokens/s.
const BITE_LINES = /^(?:[^\n]*\n){50}/;
const BITE_CHARACTERS = 2500;
const REST_MS = 25; // with no backlog every other frame is enough, which leaves the rest to typing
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
  #drainedAt = -Infinity;
  #schedule = oncePerFrame(() => this.#drain());

  constructor(write) {
    this.#write = write;
  }

  push(text) {
    this.#waiting += text;
    this.#schedule();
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
    const now = document.timeline.currentTime;
    const canWait = !this.#then && this.#waiting.length < BITE_CHARACTERS;
    if (canWait && now - this.#drainedAt < REST_MS) return this.#schedule();
    this.#drainedAt = now;
    const splitsPair = this.#waiting.codePointAt(BITE_CHARACTERS - 1) > 0xffff;
    const most = this.#waiting.slice(0, BITE_CHARACTERS + splitsPair);
    const bite = BITE_LINES.exec(most)?.[0] ?? most;
    this.#waiting = this.#waiting.slice(bite.length);
    if (bite) this.#write(bite);
    if (this.#waiting) return this.#schedule();
    const then = this.#then;
    this.#then = null;
    then?.();
  }
}

/** Keeps a scrolling box at its end as `content` grows, unless the reader has scrolled up. */
export class Follower {
  following = true;

  constructor(box, content) {
    let top = 0;
    box.addEventListener("scroll", () => {
      if (box.scrollHeight - box.clientHeight - box.scrollTop < NEAR_END_PIXELS) {
        this.following = true;
      } else if (box.scrollTop < top) {
        this.following = false;
      }
      top = box.scrollTop;
    });
    // Opening a row makes it grow too, and the reader wants to stay with that row.
    box.addEventListener("click", ({ target }) => {
      if (target.closest("summary, [aria-expanded]")) this.following = false;
    });
    const observer = new ResizeObserver(() => {
      if (!this.following) return;
      box.scrollTop = box.scrollHeight;
      top = box.scrollTop;
    });
    observer.observe(content);
    observer.observe(box);
  }
}
