// A program's output, in which each mention of a workspace's line is a link to it.

import { byId, element, setText } from "../ui/dom.js";
import { whole } from "../ui/format.js";
import { LineSplitter, Rows } from "../ui/lines.js";
import { Feed, Follower } from "../ui/pacing.js";

const MOST_LINES = 5000;
const MOST_BACKLOG = 400_000; // characters
const ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;
// As pytest names a place, and as a traceback does.
const PLACE = /^(?<a>[^:\s][^:]*):(?<aLine>\d+)(?=:)|File "(?<b>[^"]+)", line (?<bLine>\d+)/;
const TONES = [
  [/^(E {2,}|FAILED |ERROR )/, "bad"],
  [/^(={3,}|_{3,}) .* (={3,}|_{3,})$/, "rule"],
];

export class Output {
  #link;
  #root = byId("output");
  #follower = new Follower(byId("output-box"), this.#root);
  #rows;
  #lines;
  #feed = new Feed((text) => this.#write(text));
  #leftOut = 0;

  /** `link(path, line, label)` gives a link, or nothing if the workspace has no such file. */
  constructor(link) {
    this.#link = link;
  }

  clear() {
    this.#feed.discard();
    this.#root.replaceChildren();
    this.#follower.following = true;
    this.#leftOut = 0;
    this.#noteLeftOut(0);
    this.#rows = new Rows(this.#root);
    this.#lines = new LineSplitter((line, isWhole) => this.#rows.add(this.#row(line), isWhole));
  }

  push(text) {
    this.#feed.push(text);
    this.#noteLeftOut(this.#feed.shorten(MOST_LINES, MOST_BACKLOG));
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
    // A progress bar draws over itself, so only its last state counts.
    const line = raw.replace(ESCAPES, "").split("\r").findLast(Boolean) ?? "";
    const tone = TONES.find(([pattern]) => pattern.test(line))?.[1] ?? "";
    const found = PLACE.exec(line);
    const { a, aLine, b, bLine } = found?.groups ?? {};
    const link = found && this.#link(a ?? b, Number(aLine ?? bLine), found[0]);
    if (!link) return element("div", tone, line);
    const after = line.slice(found.index + found[0].length);
    return element("div", tone, line.slice(0, found.index), link, after);
  }
}
