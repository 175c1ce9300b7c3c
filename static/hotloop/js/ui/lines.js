// A text that only grows, shown line by line. Only its last line is ever drawn again.

import { element } from "./dom.js";

const LONGEST_LINE = 4000; // characters: past this a line goes on in another element
export const GROUP_LINES = 64; // finished groups cost the browser's layout nothing

/** Calls `take(line, isWhole)` for each line that ends, and for the unfinished last one. */
export class LineSplitter {
  #rest = "";
  #take;

  constructor(take) {
    this.#take = take;
  }

  write(text) {
    const lines = (this.#rest + text).split("\n");
    this.#rest = lines.pop();
    for (const line of lines) this.#take(line, true);
    if (this.#rest.length > LONGEST_LINE) this.end();
    else if (this.#rest) this.#take(this.#rest, false);
  }

  end() {
    if (this.#rest) this.#take(this.#rest, true);
    this.#rest = "";
  }
}

/** Adds elements to `root`. One that is not `isWhole` is replaced by the next. */
export class Rows {
  #group = null;
  #unfinished = null;

  constructor(root) {
    this.root = root;
  }

  add(node, isWhole = true) {
    this.dropUnfinished();
    if (!this.#group || this.#group.childElementCount >= GROUP_LINES) {
      this.#group = this.root.appendChild(element("div", "rows"));
    }
    this.#group.append(node);
    if (!isWhole) this.#unfinished = node;
  }

  dropUnfinished() {
    this.#unfinished?.remove();
    this.#unfinished = null;
  }
}
