// Text can arrive far faster than a screen changes. These draw it once a frame, in bounded bites.

const BITE_CHARACTERS = 6000;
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

  /** Drops all but the last `size` characters of the backlog. Returns how many went. */
  shorten(size) {
    const surplus = Math.max(0, this.#waiting.length - size);
    if (surplus) this.#waiting = this.#waiting.slice(surplus);
    return surplus;
  }

  discard() {
    this.#waiting = "";
    this.#then = null;
  }

  #drain() {
    const splitsPair = this.#waiting.codePointAt(BITE_CHARACTERS - 1) > 0xffff;
    const bite = this.#waiting.slice(0, BITE_CHARACTERS + splitsPair);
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
      if (target.closest("summary")) this.following = false;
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
