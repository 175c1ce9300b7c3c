// The timeline's entries. Each draws its body only once it is open, so a long run stays light.

import { parsePatch } from "../diff/rows.js";
import { diffView } from "../diff/view.js";
import { Highlighter } from "../editor/highlight.js";
import { element, setText } from "../ui/dom.js";
import { count, duration, rate } from "../ui/format.js";
import { LineSplitter, Rows } from "../ui/lines.js";
import { Feed, oncePerFrame } from "../ui/pacing.js";

class Entry {
  #label = element("b");
  #title = element("span", "entry-title");
  #time = element("small");
  #speed = element("small", "speed");
  #ms = 0;
  #waiting = []; // functions that each give a part of the body
  #paint = oncePerFrame(() => this.#draw());
  #wasChosen = false;
  #unfolding = 0; // a timer
  body = element("div", "entry-body");

  constructor(label, title) {
    const figures = element("span", "entry-figures", this.#speed, this.#time);
    const summary = element("summary", "", this.#label, this.#title, figures);
    summary.onclick = () => (this.#wasChosen = true);
    this.root = element(
      "details",
      { className: "entry", ontoggle: this.#paint },
      summary,
      this.body,
    );
    this.relabel(label);
    this.retitle(title);
  }

  relabel(label) {
    setText(this.#label, label);
  }

  retitle(title) {
    setText(this.#title, title);
  }

  /** Opens or closes it, unless the reader has. A later call takes the place of one that waits. */
  unfold(isOpen, delayMs = 0) {
    clearTimeout(this.#unfolding);
    if (delayMs) this.#unfolding = setTimeout(() => this.unfold(isOpen), delayMs);
    else if (!this.#wasChosen) this.root.open = isOpen;
  }

  /** `tone` is "busy", "good", "bad", "void" or "plain". */
  mark(tone, ms = 0) {
    this.root.dataset.tone = tone;
    this.#ms += ms;
    if (ms) setText(this.#time, duration(this.#ms));
  }

  /** Shows how fast the model wrote the reply that this came from. */
  showSpeed(tokensPerSecond) {
    if (tokensPerSecond) setText(this.#speed, rate(tokensPerSecond));
  }

  include(part) {
    this.#waiting.push(part);
    this.#paint();
  }

  #draw() {
    if (this.root.open) this.body.append(...this.#waiting.splice(0).flatMap((part) => part()));
  }
}

const PATH = /\S+\.\w+$/; // at the end of a reply's place, as in "add in calc.js"
const CHECKS = ["inspect", "run", "test", "review"]; // the phases whose steps pass or fail

/** A step that is no part of a try. */
export class StepEntry extends Entry {
  constructor({ phase, summary, details, ok, tokens_per_second, elapsed_ms }) {
    super(phase === "revise" ? "Note" : phase.charAt(0).toUpperCase() + phase.slice(1), summary);
    this.showSpeed(tokens_per_second);
    const [good, bad] = CHECKS.includes(phase) ? ["good", "bad"] : ["plain", "void"];
    this.mark(ok ? good : bad, elapsed_ms);
    this.root.classList.toggle("bare", !details.length);
    if (!details.length) return;
    if (phase === "run") this.include(() => element("div", "code printed", details.join("\n")));
    else this.include(() => listOf(details, phase === "plan" ? "ol" : "ul"));
  }
}

/** One reply of the model: as it is written, then its diff, then its tests. */
export class TryEntry extends Entry {
  #reply = "";
  #feed = null;
  #view = element("div", "code reply");

  constructor(label, attempt, place) {
    super(label, place);
    this.attempt = attempt;
    this.place = place;
    this.mark("busy");
    this.include(() => this.#showReply());
  }

  write(text) {
    this.#reply += text;
    this.#feed?.push(text);
  }

  edited({ ok, summary, diff, tokens, tokens_per_second, elapsed_ms }) {
    this.mark(ok ? "plain" : "void", elapsed_ms);
    this.showSpeed(tokens_per_second);
    // A step without tokens is another way to fit the same reply into the file.
    const note = () => element("p", "note", tokens ? count(tokens, "token") : summary);
    if (!ok || !this.place) this.retitle(summary);
    if (!diff) return this.include(note);
    this.#feed?.discard();
    this.#reply = "";
    this.#view.hidden = true;
    this.include(() => [...parsePatch(diff).map(({ rows, path }) => diffView(rows, path)), note()]);
  }

  tested({ ok, summary, details, elapsed_ms }) {
    this.mark(ok ? "good" : "bad", elapsed_ms);
    this.include(() => [element("p", ok ? "good" : "bad", summary), listOf(details, "ul")]);
  }

  throwAway() {
    this.root.classList.add("thrown");
  }

  #showReply() {
    const rows = new Rows(this.#view);
    const highlighter = new Highlighter(PATH.exec(this.place)?.[0] ?? "python");
    const lines = new LineSplitter((line, isWhole) => {
      rows.add(highlighter.fill(element("div"), line, isWhole), isWhole);
    });
    this.#feed = new Feed((text) => lines.write(text));
    this.#feed.push(this.#reply);
    return this.#view;
  }
}

/** Each line is a name, a colon and what there is to say of it. */
function listOf(lines, tag) {
  const item = (line) => {
    const [, name, rest] = /^(.*?): (.*)$/s.exec(line) ?? [, "", line];
    return element("li", "", name && element("code", "", name), name && " ", rest);
  };
  return element(tag, "details", ...lines.map(item));
}
