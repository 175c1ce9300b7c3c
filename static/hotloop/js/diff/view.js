// Shows the rows of a diff, coloured as code, with the changed part of a line picked out.

import { Highlighter } from "../editor/highlight.js";
import { button, element } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { commonEnds } from "./pairs.js";

const PAGE_ROWS = 100;
const [HANG_COLUMNS, MOST_HANG_COLUMNS] = [4, 20];
const TAGS = { added: "ins", removed: "del" };

export function diffView(rows, path, firstRows = PAGE_ROWS) {
  const view = element("div", "code diff");
  const rowView = rowViews(path);
  const showFrom = (start) => {
    const end = start ? start + PAGE_ROWS : firstRows;
    const page = rows.slice(start, end);
    const changed = changedParts(page);
    view.append(...page.map((row) => rowView(row, changed.get(row))));
    if (end >= rows.length) return;
    const label = `Show more (${count(rows.length - end, "line")} left)`;
    const more = button(label, () => (more.remove(), showFrom(end)), "more");
    view.append(more);
  };
  showFrom(0);
  return view;
}

/**
 * Returns a function that gives each row's element in turn. Only lines that came or went together
 * are coloured as one text, since the rows around them may begin inside a string.
 */
export function rowViews(path) {
  let [highlighter, lastKind] = [null, null];
  return ({ kind, text, number }, changed) => {
    const isWhole = kind !== "writing";
    if (!highlighter || (isWhole && kind !== lastKind)) highlighter = new Highlighter(path);
    if (isWhole) lastKind = kind;
    const code = highlighter.fill(element("span"), text, kind in TAGS, changed);
    // A line that wraps goes on to the right of its own indentation.
    const indent = /^[ \t]*/.exec(text)[0].replaceAll("\t", "    ").length;
    code.style.setProperty("--hang", `${Math.min(indent + HANG_COLUMNS, MOST_HANG_COLUMNS)}ch`);
    const row = element(TAGS[kind] ?? "div", `row ${kind}`, code);
    row.dataset.number = number ?? "";
    return row;
  };
}

export function diffSize(rows) {
  const total = (kind) => rows.filter((row) => row.kind === kind).length;
  const added = element("span", "good", `+${total("added")}`);
  return element("span", "diff-size", added, " ", element("span", "bad", `−${total("removed")}`));
}

/** Where as many lines came as went, the columns in which each pair differs. */
function changedParts(rows) {
  const parts = new Map();
  const kinds = rows.map((row) => row.kind[0]).join("");
  for (const { index, 1: removed, 2: added } of kinds.matchAll(/(r+)(a*)/g)) {
    if (removed.length !== added.length) continue;
    for (let at = index; at < index + removed.length; at++) {
      const pair = [rows[at], rows[at + removed.length]];
      const [a, b] = pair.map((row) => row.text);
      const [head, tail] = commonEnds(a, b);
      if (!(a.slice(0, head) + a.slice(a.length - tail)).trim()) continue;
      if (/[\ud800-\udfff]/.test(a + b)) continue; // a column might lie inside a character
      for (const row of pair) parts.set(row, [head, row.text.length - tail]);
    }
  }
  return parts;
}
