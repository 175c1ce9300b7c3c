// The Markdown that replies need, drawn as it arrives: fenced code, headings, lists, `code` and
// **bold**. The model's words only ever become text nodes, and its links stay text too.

import { Highlighter } from "../editor/highlight.js";
import { button, element } from "../ui/dom.js";
import { GROUP_BLOCKS, LineSplitter, Rows } from "../ui/lines.js";

const FENCE = /^(\s*)(`{3,})\s*([^`\s]*)[^`]*$/;
const INLINE = /(`[^`]+`|\*\*[^*\s][^*]*(?<!\s)\*\*)/;
const HEADING = /^#{1,6}\s+/;
const ITEM = /^(\s*)([-*+]|\d{1,3}[.)])\s+/;
const COPIED_MS = 1500;

export class Markdown {
  root = element("div", "markdown");
  #prose = new Rows(this.root, GROUP_BLOCKS);
  #snippet = null;
  #insert;
  #lines = new LineSplitter((line, isWhole) => this.#take(line, isWhole));

  /** `insert` gets the code of a block whose Insert is pressed. Without it, there is no Insert. */
  constructor(insert) {
    this.#insert = insert;
  }

  write(text) {
    this.#lines.write(text);
  }

  end() {
    this.#lines.end();
  }

  #take(line, isWhole) {
    if (!isWhole && /^\s*(`{1,2}$|```)/.test(line)) return; // it may turn out to be a fence
    const [, margin, ticks, language] = FENCE.exec(line) ?? [];
    if (!this.#snippet && ticks) {
      this.#prose.dropUnfinished();
      this.#snippet = new Snippet(margin, ticks, language.toLowerCase(), this.#insert);
      this.#prose.add(this.#snippet.root);
    } else if (!this.#snippet) {
      if (line.trim()) this.#prose.add(paragraph(line), isWhole);
    } else if (ticks?.length >= this.#snippet.ticks.length && !language) {
      this.#snippet.rows.dropUnfinished();
      this.#snippet = null;
    } else {
      this.#snippet.add(line, isWhole);
    }
  }
}

class Snippet {
  rows = new Rows(element("div", { className: "code", tabIndex: 0 }));
  #lines = [];
  #margin;
  #highlighter;

  constructor(margin, ticks, language, insert) {
    this.ticks = ticks;
    this.#margin = margin;
    this.#highlighter = new Highlighter(language || "python");
    const copy = button("Copy", async () => {
      copy.textContent = (await copyText(this.#lines.join("\n"))) ? "Copied" : "Not allowed";
      setTimeout(() => (copy.textContent = "Copy"), COPIED_MS);
    });
    const put = insert && button("Insert", () => insert(this.#lines.join("\n")));
    put?.append(element("span", "over-selection", " over selection"));
    const head = element("header", "", element("span", "", language), copy, put);
    this.root = element("div", "snippet", head, this.rows.root);
  }

  add(whole, isWhole) {
    const line = whole.startsWith(this.#margin) ? whole.slice(this.#margin.length) : whole;
    if (isWhole) this.#lines.push(line);
    this.rows.add(this.#highlighter.fill(element("div"), line, isWhole), isWhole);
  }
}

async function copyText(text) {
  if (navigator.clipboard)
    return navigator.clipboard.writeText(text).then(
      () => true,
      () => false,
    );
  // A page that is served over plain HTTP from another machine has only the older way.
  const fill = (event) => (event.preventDefault(), event.clipboardData.setData("text/plain", text));
  document.addEventListener("copy", fill, { once: true });
  return document.execCommand("copy");
}

function paragraph(line) {
  if (HEADING.test(line)) return element("p", "heading", ...inline(line.replace(HEADING, "")));
  const [start, margin, marker] = ITEM.exec(line) ?? [];
  if (!start) return element("p", "", ...inline(line));
  const item = element("p", margin ? "item inner" : "item", ...inline(line.slice(start.length)));
  item.dataset.marker = marker.length > 1 ? marker : "•";
  return item;
}

function inline(text) {
  return text.split(INLINE).map((part, at) => {
    if (at % 2 === 0) return part;
    if (part.startsWith("`")) return element("code", "", part.slice(1, -1));
    return element("strong", "", ...inline(part.slice(2, -2)));
  });
}
