// A program's output, in which each mention of a workspace's line is a link to it.

import { byId, element, setText } from "../ui/dom.js";
import { whole } from "../ui/format.js";
import { LineSplitter, Rows } from "../ui/lines.js";
import { Feed, Follower } from "../ui/pacing.js";

const MOST_LINES = 5000;
const MOST_BACKLOG = 400_000; // characters
const ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;
// As a traceback names a place, as pytest does at a line's start, and as other tools do anywhere.
const PLACES = [
  /File "(?<path>[^"]+)", line (?<line>\d+)/g,
  /^(?<path>[^:\s][^:]*):(?<line>\d+)(?=:)/g,
  /(?<=^|[\s([]|file:\/\/)(?<path>[^\s():[][^\s():]*):(?<line>\d+)/g,
];
const TONES = [
  [/^(E {2,}|FAILED |ERROR )/, "bad"],
  [/^(={3,}|_{3,}) .* (={3,}|_{3,})$/, "rule"],
];

export class Output {
  #link;
  #root = byId("output");
  #follower = new Follower(byId("output-box"), this.#root);
  #rows = new Rows(this.#root);
  #lines;
  #feed = new Feed((text) => this.#write(text));
  #leftOut = 0;

  /** `link(path, line, label)` gives a link, or nothing if the workspace has no such file. */
  constructor(link) {
    this.#link = link;
  }

  clear() {
    this.#feed.discard();
    this.#rows.clear();
    this.#follower.following = true;
    this.#leftOut = 0;
    this.#noteLeftOut(0);
    this.#startLines();
  }

  push(text) {
    this.#feed.push(text.split("\n").map(lastState).join("\n"));
    const skipped = this.#feed.shorten(MOST_LINES, MOST_BACKLOG);
    if (!skipped) return;
    // What is shown came before the skipped text. It goes too, so the only gap is at the top.
    this.#noteLeftOut(skipped + this.#rows.clear());
    this.#startLines();
  }

  #startLines() {
    const take = (line, isWhole) => this.#rows.add(this.#row(line), isWhole);
    this.#lines = new LineSplitter(take, lastState);
  }

  #write(text) {
    this.#lines.write(text);
    this.#noteLeftOut(this.#rows.keepLast(MOST_LINES));
  }

  #noteLeftOut(characters) {
    this.#leftOut += characters;
    const note = `This is the end of the output. ${whole(this.#leftOut)} characters were left out.`;
    setText(byId("output-cut"), this.#leftOut ? note : "");
  }

  #row(raw) {
    const line = erased(raw.replace(ESCAPES, "").replaceAll("\r", ""));
    const tone = TONES.find(([pattern]) => pattern.test(line))?.[1] ?? "";
    for (const found of PLACES.flatMap((pattern) => [...line.matchAll(pattern)])) {
      const link = this.#link(found.groups.path, Number(found.groups.line), found[0]);
      if (!link) continue;
      const after = line.slice(found.index + found[0].length);
      return element("div", tone, line.slice(0, found.index), link, after);
    }
    return element("div", tone, line);
  }
}

/** What a terminal would show of some output, without its colours and other control codes. */
export function plainText(output) {
  const shown = (line) => erased(lastState(line).replace(ESCAPES, ""));
  return output.split("\n").map(shown).join("\n").replace(/[^\P{Cc}\n\t]/gu, "");
}

/** A progress bar draws over itself. This is its last state, from the return that began it. */
function lastState(line) {
  const states = line.split("\r");
  const last = states.findLastIndex((state) => state.replace(ESCAPES, ""));
  return last > 0 ? `\r${states.slice(last).join("\r")}` : line;
}

/** The line without the characters that its backspaces take back, as a spinner's do. */
function erased(line) {
  if (!line.includes("\b")) return line;
  const kept = [];
  for (const character of line) character === "\b" ? kept.pop() : kept.push(character);
  return kept.join("");
}
