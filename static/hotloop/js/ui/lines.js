// A text that only grows, shown line by line. Only its last line is ever drawn again.

import { element } from "./dom.js";

const LONGEST_LINE = 4000; // characters: past this a line goes on in another element
// code.css has the browser skip a full group while it is out of sight, and not paint it again.
const GROUP_LINES = 64;
export const GROUP_BLOCKS = 8; // for rows that are each far more than a line

/**
 * Calls `take(line, isWhole)` for each line that ends, and for the unfinished last one.
 * `shorten` gives what counts of a line, ahead of the limit on its length.
 */
export class LineSplitter {
  #rest = "";
  #take;
  #shorten;

  constructor(take, shorten = (line) => line) {
    this.#take = take;
    this.#shorten = shorten;
  }

  write(text) {
    const lines = (this.#rest + text).split("\n").map(this.#shorten);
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
  #groupSize;
  #group = null;
  #unfinished = null;

  constructor(root, groupSize = GROUP_LINES) {
    this.root = root;
    this.#groupSize = groupSize;
  }

  add(node, isWhole = true) {
    this.dropUnfinished();
    if (!this.#group || this.#group.childElementCount >= this.#groupSize) {
      this.#group?.classList.add("full");
      this.#group = this.root.appendChild(element("div", "rows"));
    }
    this.#group.append(node);
    if (!isWhole) this.#unfinished = node;
  }

  /** Removes the oldest rows, but for at least `count`. Returns the characters that went. */
  keepLast(count) {
    let characters = 0;
    while ((this.root.childElementCount - 2) * this.#groupSize >= count) {
      characters += this.#removeOldest();
    }
    return characters;
  }

  /** Removes all rows. Returns the characters that went. */
  clear() {
    let characters = this.#unfinished ? -1 : 0; // it has no line ending
    while (this.root.firstElementChild) characters += this.#removeOldest();
    this.#group = this.#unfinished = null;
    return characters;
  }

  #removeOldest() {
    const oldest = this.root.firstElementChild;
    oldest.remove();
    return oldest.textContent.length + oldest.childElementCount;
  }

  dropUnfinished() {
    this.#unfinished?.remove();
    this.#unfinished = null;
  }
}
