// Colours code outside the editor, with Ace's own tokenizers.

import { element } from "../ui/dom.js";

const LONGEST_COLOURED = 500; // characters in a line
const modes = ace.require("ace/ext/modelist");
const tokenizers = new Map();
const loads = new Map();

export const modeOf = (path) => modes.getModeForPath(path).mode;

/** A file's language as a code fence names it, or "" for plain text. */
export function languageOf(path) {
  const { name } = modes.getModeForPath(path);
  return { text: "", golang: "go", c_cpp: "cpp" }[name] ?? name;
}

/** Colours a text line by line. `name` is a path, or a language as a code fence names it. */
export class Highlighter {
  /** Ace loads a language when it is first needed. Until then, this is a promise of that. */
  loading = null;
  #mode;
  #state = "start";

  constructor(name) {
    const path = name.includes(".") ? name : `a.${name}`;
    this.#mode = modes.modesByName[name]?.mode ?? modeOf(path);
    if (!loads.has(this.#mode)) loads.set(this.#mode, load(this.#mode));
    if (!tokenizers.has(this.#mode)) this.loading = loads.get(this.#mode);
  }

  /** The line's nodes. The columns `from` up to `to` go in a <mark>. */
  line(text, isWhole = true, [from, to] = [0, 0]) {
    let tokens = [{ type: "text", value: text }];
    const tokenizer = tokenizers.get(this.#mode);
    if (tokenizer && text.length <= LONGEST_COLOURED) {
      const found = tokenizer.getLineTokens(text, this.#state);
      tokens = found.tokens;
      if (isWhole) this.#state = found.state;
    }
    if (from === to) return paint(tokens, 0, text.length);
    const mark = element("mark", "", ...paint(tokens, from, to));
    return [...paint(tokens, 0, from), mark, ...paint(tokens, to, text.length)];
  }
}

function load(mode) {
  return new Promise((resolve) =>
    ace.config.loadModule(["mode", mode], (loaded) => {
      if (loaded) resolve(tokenizers.set(mode, new loaded.Mode().getTokenizer()));
    }),
  );
}

/** One line, without regard to those before it. */
export const highlightLine = (text, name, marked) => new Highlighter(name).line(text, true, marked);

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
