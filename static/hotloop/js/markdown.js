// The little Markdown that replies need: fenced code, `code` and **bold**. It builds elements, and
// the model's words only ever become text nodes.

import { element } from "./page.js";

const FENCE = /^\s*(`{3,})\s*([^`\s]*)[^`]*$/;
const INLINE = /(`[^`\n]+`|\*\*[^*\s][^*\n]*(?<!\s)\*\*)/;
const PYTHON = new Set(["", "py", "python", "python3"]);

const pythonTokenizer = new (ace.require("ace/mode/python").Mode)().getTokenizer();

/** Shows a text that only grows. Finished blocks are left alone, so they can be selected. */
export class MarkdownView {
  text = "";
  #shown = [];
  #before;

  /** Blocks go in ahead of the element `before`. */
  constructor(before) {
    this.#before = before;
  }

  append(piece) {
    this.text += piece;
    const blocks = splitBlocks(this.text);
    const changed = this.#shown.findIndex(({ block }, i) => !isSame(block, blocks[i]));
    if (changed !== -1) for (const { node } of this.#shown.splice(changed)) node.remove();
    for (const block of blocks.slice(this.#shown.length)) {
      const node = block.language === null ? paragraph(block.text) : snippet(block);
      this.#before.before(node);
      this.#shown.push({ block, node });
    }
  }
}

const isSame = (a, b) => a.text === b?.text && a.language === b?.language;

/** Each block has its `text`, and a `language` that is null for prose. */
function splitBlocks(text) {
  const blocks = [{ language: null, lines: [] }];
  let opening = null;
  for (const line of text.split("\n")) {
    const [, ticks, language] = FENCE.exec(line) ?? [];
    if (ticks && opening === null) {
      opening = ticks;
      blocks.push({ language: language.toLowerCase(), lines: [] });
    } else if (ticks && !language && ticks.length >= opening.length) {
      opening = null;
      blocks.push({ language: null, lines: [] });
    } else if (opening === null && !line.trim()) {
      blocks.push({ language: null, lines: [] });
    } else {
      blocks.at(-1).lines.push(line);
    }
  }
  return blocks
    .map(({ language, lines }) => ({ language, text: lines.join("\n") }))
    .filter((block) => block.text.trim());
}

function paragraph(text) {
  const parts = text.split(INLINE).map((part, i) => {
    if (i % 2 === 0) return part;
    if (part.startsWith("`")) return element("code", "", part.slice(1, -1));
    return element("strong", "", part.slice(2, -2));
  });
  return element("p", "", ...parts);
}

function snippet({ language, text }) {
  const copy = element("button", "", "Copy");
  copy.addEventListener("click", async () => {
    const copied = navigator.clipboard.writeText(text);
    copy.textContent = await copied.then(() => "Copied").catch(() => "Not allowed");
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  });
  const code = element("code", "", ...(PYTHON.has(language) ? highlight(text) : [text]));
  return element("div", "snippet", element("pre", "", code), copy);
}

function highlight(source) {
  let state = "start";
  return source.split("\n").map((line, row) => {
    const found = pythonTokenizer.getLineTokens(line, state);
    state = found.state;
    const spans = found.tokens.map(({ type, value }) =>
      element("span", `ace_${type.replaceAll(".", " ace_")}`, value),
    );
    return element("span", "", row ? "\n" : "", ...spans);
  });
}
