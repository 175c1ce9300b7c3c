// Colours code outside the editor, with Ace's own tokenizers.
//
// Colours are most of what a line costs to draw. So lines that come faster than anyone can read are
// shown plain, and are coloured a few at a time once the rush is over.

import { element } from "../ui/dom.js";

const LONGEST_COLOURED = 500; // characters in a line
const [RUSH_LINES, RUSH_MS] = [120, 250]; // more lines than this in that time are a rush
const LATE_LINES = 40; // that are coloured in one frame
const modes = ace.require("ace/ext/modelist");
const modesByName = new Map(); // as Ace finds one by trying some 200 patterns
const tokenizers = new Map(); // by mode, with null while Ace loads it
const behind = new Set(); // the highlighters that have plain lines, the oldest first
const arrivals = []; // when each of the last RUSH_LINES lines came
let rushEnd = 0;
let isCatchingUp = false;

export const modeOf = (path) => modes.getModeForPath(path).mode;

/** A file's language as a code fence names it, or "" for plain text. */
export function languageOf(path) {
  const { name } = modes.getModeForPath(path);
  return { text: "", golang: "go", c_cpp: "cpp" }[name] ?? name;
}

/** Colours a text line by line. `name` is a path, or a language as a code fence names it. */
export class Highlighter {
  #mode;
  #state = "start";
  #plain = []; // the lines that wait for their colours

  constructor(name) {
    if (!modesByName.has(name)) {
      const path = name.includes(".") ? name : `a.${name}`;
      modesByName.set(name, modes.modesByName[name]?.mode ?? modeOf(path));
    }
    this.#mode = modesByName.get(name);
    if (!tokenizers.has(this.#mode)) load(this.#mode);
  }

  /**
   * Puts a line in `node`, and returns that. Unless it `goesOn`, the next line is coloured without
   * regard to this one. The columns `from` up to `to` go in a <mark>.
   */
  fill(node, text, goesOn, [from, to] = [0, 0]) {
    const line = { node, text, goesOn, from, to };
    const canColour = !noteArrival() && !this.#plain.length && this.isLoaded;
    draw(line, canColour ? this.#tokens(line) : [{ type: "text", value: text }]);
    if (!canColour) {
      this.#plain.push(line);
      behind.add(this);
      catchUp();
    }
    return node;
  }

  get isLoaded() {
    return Boolean(tokenizers.get(this.#mode));
  }

  /** Colours at most `count` of the plain lines. Returns how many it did. */
  colour(count) {
    const lines = this.#plain.splice(0, count);
    for (const line of lines) draw(line, this.#tokens(line));
    if (!this.#plain.length) behind.delete(this);
    return lines.length;
  }

  #tokens({ text, goesOn }) {
    if (text.length > LONGEST_COLOURED) return [{ type: "text", value: text }];
    const { tokens, state } = tokenizers.get(this.#mode).getLineTokens(text, this.#state);
    if (goesOn) this.#state = state;
    return tokens;
  }
}

function load(mode) {
  tokenizers.set(mode, null);
  ace.config.loadModule(["mode", mode], (loaded) => {
    if (loaded) tokenizers.set(mode, new loaded.Mode().getTokenizer());
    catchUp();
  });
}

/** Counts a line. Returns whether there is a rush. */
function noteArrival() {
  const now = performance.now();
  if (arrivals.push(now) > RUSH_LINES && now - arrivals.shift() < RUSH_MS) rushEnd = now + RUSH_MS;
  return now < rushEnd;
}

/** Colours all plain lines, and first the newest text, which is the likeliest to be in sight. */
async function catchUp() {
  if (isCatchingUp) return;
  isCatchingUp = true;
  const next = () => [...behind].findLast(({ isLoaded }) => isLoaded);
  while (next()) {
    await new Promise(requestAnimationFrame);
    const wait = rushEnd - performance.now();
    if (wait > 0) await new Promise((resolve) => setTimeout(resolve, wait));
    else for (let left = LATE_LINES; left && next(); ) left -= next().colour(left);
  }
  isCatchingUp = false;
}

function draw({ node, text, from, to }, tokens) {
  if (from === to) return node.replaceChildren(...paint(tokens, 0, text.length));
  const mark = element("mark", "", ...paint(tokens, from, to));
  node.replaceChildren(...paint(tokens, 0, from), mark, ...paint(tokens, to, text.length));
}

const COLOURED = /^(keyword|storage|string|constant|comment|support|entity|variable)/;

/** Neighbours without a colour share one text node, which more than halves the nodes. */
function paint(tokens, from, to) {
  const nodes = [];
  let column = 0;
  for (const { type, value } of tokens) {
    const text = value.slice(Math.max(0, from - column), Math.max(0, to - column));
    column += value.length;
    if (!text) continue;
    if (COLOURED.test(type) && type !== "keyword.operator") {
      nodes.push(element("span", `ace_${type.replaceAll(".", " ace_")}`, text));
    } else {
      nodes.push(typeof nodes.at(-1) === "string" ? nodes.pop() + text : text);
    }
  }
  return nodes;
}
