// Inline edit: a card under the chosen lines takes an instruction, and shows the diff as it is
// written. The file changes only when that is accepted.

import { merge } from "../diff/hunks.js";
import { GrowingDiff, rowsBetween } from "../diff/rows.js";
import { diffView, rowViews } from "../diff/view.js";
import { byId, element, setText } from "../ui/dom.js";
import { lineSpan, rate } from "../ui/format.js";
import { LineSplitter, Rows } from "../ui/lines.js";
import { Feed, Follower } from "../ui/pacing.js";
import { rewrite } from "./rewrite.js";
import { scopeOf } from "./scope.js";

const WATCHED_LINES = 200; // of a diff that is still being written
const ROWS_PER_PIXEL = 0.28 / 19; // of the window's height, that editor.css lets the card show
// Comparing more characters than this afresh would hold the page up, so the guess stands.
const COMPARED_CHARACTERS = 20_000;
const FIRST_LARGE_ROWS = 30; // that are drawn of such a diff, in the frame that also works it out
const SECOND_TEMPERATURE = 0.8;
const ENDINGS = {
  cancelled: "Stopped. Nothing was changed.",
  length: "The model ran out of tokens before the end. Choose fewer lines, or raise Max tokens.",
};
// Ace takes these for its own, also inside a card that lies over its text.
const KEPT_FROM_ACE = ["mousedown", "wheel", "contextmenu", "touchstart", "touchmove", "touchend"];

export class InlineEdit {
  #editor;
  #model;
  #card = byId("edit-card").content.firstElementChild.cloneNode(true);
  #form = this.#card.querySelector("form");
  #follower;
  /** The lines being edited: their `buffer`, `range`, `marker` and `widget`. */
  #place = null;
  /** The current try: its `request`, `feed`, the text `before` and `after`, and if it `isReady`. */
  #reply = null;

  constructor(editor, model) {
    this.#editor = editor;
    this.#model = model;
    this.#follower = new Follower(this.#part("scroll"), this.#part("diff"));
    this.#form.addEventListener("submit", (event) => (event.preventDefault(), this.#ask()));
    this.#part("stop").onclick = () => this.#reply.request.cancel();
    this.#part("accept").onclick = () => this.#accept();
    this.#part("reject").onclick = this.#part("close").onclick = () => this.#dismiss();
    this.#card.addEventListener("keydown", ({ key }) => key === "Escape" && this.#dismiss());
    for (const name of KEPT_FROM_ACE) {
      this.#card.addEventListener(name, (event) => event.stopPropagation(), { passive: true });
    }
    new ResizeObserver(() => this.#resized()).observe(this.#card);
    editor.on("open", () => {
      byId("edit").disabled = !editor.buffer;
      if (this.#place && !editor.openIds.includes(this.#place.buffer.file.id)) this.#close();
    });
    byId("edit").addEventListener("click", () => this.open());
  }

  open() {
    const { buffer } = this.#editor;
    if (!buffer) return;
    this.#close();
    this.#editor.focus();
    const { session } = buffer;
    const { first, last } = scopeOf(session);
    session.unfold(new ace.Range(first, 0, last + 1, 0));
    const range = new ace.Range(first, 0, last, 0);
    range.start = session.doc.createAnchor(first, 0);
    range.end = session.doc.createAnchor(last, session.getLine(last).length);
    const isBlank = !session.getTextRange(range).trim();
    const field = this.#form.elements.instruction;
    field.placeholder = isBlank ? "Write what here?" : `Change ${lineSpan(first, last + 1)} how?`;
    field.value = "";
    this.#show("asking", "");
    this.#part("diff").replaceChildren();
    const widget = { row: last, el: element("div", "edit-gap", this.#card), fixedWidth: true };
    session.widgetManager.addLineWidget(widget);
    const marker = session.addMarker(range, "edit-scope", "fullLine");
    this.#place = { buffer, range, marker, widget };
    session.selection.clearSelection();
    this.#reveal();
    field.focus({ preventScroll: true });
  }

  /** Accepts the edit that waits in the file in front. Returns whether there was one. */
  acceptIfReady() {
    const isReady = this.#reply?.isReady && this.#place.buffer === this.#editor.buffer;
    if (isReady) this.#accept();
    return Boolean(isReady);
  }

  #part(name) {
    return this.#card.querySelector(`.edit-${name}`);
  }

  /** The first row, and the row after the last, wherever typing has moved them. */
  get #rows() {
    const { start, end } = this.#place.range;
    return [start.row, end.row + 1];
  }

  #ask() {
    const instruction = this.#form.elements.instruction.value;
    // Greedy would write the same again.
    const temperature = instruction === this.#reply?.instruction ? SECOND_TEMPERATURE : null;
    this.#endReply(false);
    const { session, file } = this.#place.buffer;
    const [start, end] = this.#rows;
    const before = session.getLines(start, end - 1).join("\n");
    const diff = new GrowingDiff(before, start + 1);
    const rows = new Rows(element("div", "code diff"));
    const rowView = rowViews(file.path);
    const bite = [];
    const lines = new LineSplitter((text, isWhole) =>
      bite.push(...(isWhole ? diff.next(text) : [{ kind: "writing", text }])),
    );
    const feed = new Feed((text) => {
      lines.write(text);
      // Rows that would pass the card within one frame are never drawn.
      const inSight = Math.ceil(innerHeight * ROWS_PER_PIXEL);
      if (bite.length > inSight) rows.clear();
      for (const row of bite.splice(0).slice(-inSight)) {
        rows.add(rowView(row), row.kind !== "writing");
      }
      rows.keepLast(WATCHED_LINES);
      this.#show("writing", "Writing…");
    });
    const reply = { instruction, before, after: "", feed };
    reply.request = this.#model.generate(
      "Edit",
      { type: "edit", text: before, instruction, path: file.path, temperature },
      (text) => {
        if (this.#reply !== reply) return;
        reply.after += text;
        feed.push(text);
      },
      (ending) => feed.end(() => this.#reply === reply && (lines.end(), this.#ended(ending, diff))),
    );
    this.#reply = reply;
    this.#follower.following = true;
    this.#part("diff").replaceChildren(rows.root);
    this.#show("writing", "Waiting for the model…");
  }

  #ended({ type, message, finish_reason, stats }, guess) {
    const reply = this.#reply;
    this.#part("diff").replaceChildren();
    if (type === "error") return this.#show("failed", message);
    if (finish_reason !== "stop") return this.#show("failed", ENDINGS[finish_reason]);
    if (!reply.before.trim()) reply.after = indented(reply.after.trimEnd(), reply.before);
    const isLarge = reply.before.length + reply.after.length > COMPARED_CHARACTERS;
    const rows = isLarge ? guess.end() : rowsBetween(reply.before, reply.after, this.#rows[0] + 1);
    if (!rows.length)
      return this.#show("failed", "The model changed nothing. Ask again, or in other words.");
    reply.isReady = true;
    this.#follower.following = false;
    const { path } = this.#place.buffer.file;
    this.#part("diff").append(diffView(rows, path, isLarge ? FIRST_LARGE_ROWS : undefined));
    this.#part("scroll").scrollTop = 0;
    // The focus stays in the instruction. On Accept, the next space or Enter typed would press it.
    this.#show(
      "ready",
      stats.tokens_per_second ? `Written at ${rate(stats.tokens_per_second)}` : "",
    );
  }

  #accept() {
    const { session } = this.#place.buffer;
    const [start, end] = this.#rows;
    const lines = session.doc.getAllLines();
    const now = lines.slice(start, end).join("\n");
    const merged = merge(this.#reply.before, now, this.#reply.after);
    if (merged.collisions.length) {
      this.#reply.isReady = false;
      return this.#show("failed", "You have changed the same lines since. Ask again.");
    }
    this.#endReply(true);
    this.#dismiss();
    rewrite(session, [...lines.slice(0, start), merged.text, ...lines.slice(end)].join("\n"));
  }

  #show(state, note) {
    const hadFocus = this.#card.contains(document.activeElement);
    setText(this.#part("note"), note);
    if (this.#card.dataset.state === state) return;
    this.#card.dataset.state = state;
    if (hadFocus) this.#form.elements.instruction.focus({ preventScroll: true });
  }

  #resized() {
    if (!this.#place || !this.#card.isConnected) return;
    this.#place.buffer.session.widgetManager.onWidgetChanged(this.#place.widget);
    if (this.#card.contains(document.activeElement)) this.#reveal();
  }

  /** Scrolls until the card's lower edge is in sight. */
  #reveal() {
    const { session, renderer, container } = this.#editor.ace;
    const top = (session.documentToScreenRow(this.#place.widget.row, 0) + 1) * renderer.lineHeight;
    const least = top + this.#place.widget.el.offsetHeight - container.clientHeight + 8;
    session.setScrollTop(
      Math.min(top - renderer.lineHeight, Math.max(session.getScrollTop(), least)),
    );
  }

  #endReply(accepted) {
    const reply = this.#reply;
    this.#reply = null;
    reply?.feed.discard();
    reply?.request.cancel();
    if (reply?.isReady) reply.request.rate(accepted);
  }

  #dismiss() {
    this.#close();
    this.#editor.focus();
  }

  #close() {
    this.#endReply(false);
    if (!this.#place) return;
    const { buffer, range, marker, widget } = this.#place;
    this.#place = null;
    buffer.session.widgetManager.removeLineWidget(widget);
    buffer.session.removeMarker(marker);
    range.start.detach();
    range.end.detach();
  }
}

/** New code starts at the indentation of the blank line that it replaces. */
const indented = (code, blank) => code.replace(/^(?=.)/gm, blank.split("\n").at(-1));
