// Shows the rows of a diff, coloured as code, with the changed part of a line picked out.

import { highlightLine } from "../editor/highlight.js";
import { button, element } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { commonEnds } from "./pairs.js";

const PAGE_ROWS = 100;
const TAGS = { added: "ins", removed: "del" };

export function diffView(rows, path) {
  const view = element("div", "code diff");
  const showFrom = (start) => {
    const end = start + PAGE_ROWS;
    const page = rows.slice(start, end);
    const changed = changedParts(page);
    view.append(...page.map((row) => diffRow(row, path, changed.get(row))));
    if (end >= rows.length) return;
    const label = `Show more (${count(rows.length - end, "line")} left)`;
    const more = button(label, () => (more.remove(), showFrom(end)), "more");
    view.append(more);
  };
  showFrom(0);
  return view;
}

export function diffRow({ kind, text, number }, path, changed) {
  const code = element("span", "", ...highlightLine(text, path, changed));
  const row = element(TAGS[kind] ?? "div", `row ${kind}`, code);
  row.dataset.number = number ?? "";
  return row;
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
