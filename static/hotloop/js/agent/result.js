// How a turn ended: how far to trust it, and its answer, its change or its best try.

import { Markdown } from "../chat/markdown.js";
import { parsePatch } from "../diff/rows.js";
import { diffSize, diffView } from "../diff/view.js";
import { element } from "../ui/dom.js";
import { bringsChange, trustIn } from "./trust.js";

/** `frame` is the run's ending. `review` is the element that shows its change, if it has one. */
export function resultView({ status, code, evidence, message, diff }, review) {
  const { title, tone, reason } = trustIn(status ?? code, evidence);
  const root = element(
    "section",
    { className: "result", ariaLabel: "Result" },
    element("h3", tone, title),
    reason && element("p", "trust", reason),
    status === "answered" ? answer(message) : element("p", "note message", message),
    review,
    diff && !bringsChange(status) && bestTry(diff),
  );
  root.dataset.tone = tone;
  return root;
}

function answer(message) {
  const markdown = new Markdown();
  markdown.write(message);
  markdown.end();
  return markdown.root;
}

function bestTry(diff) {
  const file = ({ path, rows }) => {
    const head = element("header", "", element("b", "", path), diffSize(rows));
    return element("div", "change", head, diffView(rows, path));
  };
  const summary = element("summary", "", "The best try, which can't be accepted");
  const root = element("details", "best-try", summary);
  const draw = () => root.append(...parsePatch(diff).map(file));
  root.addEventListener("toggle", draw, { once: true });
  return root;
}
