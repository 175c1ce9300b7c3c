// Chat about the open file or the selection. The browser keeps each workspace's conversation.

import { byId, element, setText, submitOnEnter, swap } from "../ui/dom.js";
import { baseName, count, lineSpan, rate } from "../ui/format.js";
import { showPane } from "../ui/layout.js";
import { Feed, Follower, oncePerFrame } from "../ui/pacing.js";
import { forget, keepField, recall, remember } from "../ui/storage.js";
import { toast } from "../ui/toasts.js";
import { Markdown } from "./markdown.js";
import { compose, excerptOf } from "./prompt.js";

// The page can't count tokens. If this guess is too high the worker says so, and it is halved.
const CHARACTERS_PER_TOKEN = 3;
const SHRINKS = 3;
const PROMPT_SHARE = 0.75; // of the model's context; the rest is for the reply
const ASSUMED_CONTEXT = 8192; // while no worker has said
const KEPT_CHARACTERS = 300_000; // so that chats leave the browser's storage to unsaved files
const ENDINGS = { cancelled: "Stopped.", length: "Cut off at the limit of tokens." };

export class Chat {
  #editor;
  #model;
  #status;
  #key;
  #turns;
  #setQuestion;
  #request = null;
  #follower = new Follower(byId("conversation"), byId("messages"));

  constructor(editor, { workspace, model, status }) {
    this.#editor = editor;
    this.#model = model;
    this.#status = status;
    this.#key = `${workspace.id}.chat`;
    this.#turns = recall(this.#key) ?? [];
    this.#setQuestion = keepField(byId("question"), `${workspace.id}.question`);
    for (const turn of this.#turns) {
      const view = this.#showTurn(turn);
      view.feed.push(turn.answer);
      view.finish();
    }
    submitOnEnter(byId("question"));
    byId("composer").onsubmit = (event) => (
      event.preventDefault(),
      this.#ask(byId("question").value)
    );
    byId("chat").addEventListener(
      "keydown",
      ({ key }) => key === "Escape" && this.#request?.cancel(),
    );
    byId("stop-chat").onclick = () => this.#request?.cancel();
    byId("new-chat").onclick = () => this.#clear();
    for (const starter of byId("starters").querySelectorAll("button")) {
      starter.onclick = () => (this.#ask(starter.textContent), this.focus());
    }
    const showSubject = oncePerFrame(() => this.#showSubject());
    editor.on("open", showSubject);
    editor.ace.on("changeSelection", showSubject);
    addEventListener("pagehide", () => this.#request && this.#keep(this.#turns.at(-1)));
  }

  focus() {
    showPane("chat");
    byId("question").focus();
  }

  #subject() {
    const { file, buffer } = this.#editor;
    if (!buffer) return "";
    const { selection } = buffer.session;
    if (selection.isEmpty()) return baseName(file.path);
    const { start, end } = selection.getRange();
    return `${baseName(file.path)}, ${lineSpan(start.row, end.row + Math.sign(end.column))}`;
  }

  #showSubject() {
    byId("share").hidden = !this.#editor.buffer;
    setText(byId("subject"), this.#subject());
    byId("messages").classList.toggle("has-selection", !this.#editor.ace.selection.isEmpty());
  }

  #ask(typed) {
    const question = typed.trim();
    if (!question || this.#request) return;
    const excerpt = byId("share-code").checked ? excerptOf(this.#editor) : null;
    const subject = excerpt ? this.#subject() : "";
    const id = Math.random().toString(36).slice(2);
    const turn = { id, question, subject, code: "", answer: "", notes: [], ending: "Interrupted." };
    const earlier = this.#turns.filter(({ answer }) => answer);
    const view = this.#showTurn(turn);
    this.#turns.push(turn);
    if (typed === byId("question").value) this.#setQuestion("");
    this.#follower.following = true;
    swap(byId("stop-chat"), byId("send"));

    const send = (room, shrinks) => {
      const { messages, code, notes } = compose(question, excerpt, earlier, room);
      Object.assign(turn, { code, notes });
      view.note("Waiting for the model…");
      const onText = (text, reasoning) => {
        if (!turn.answer && (text || reasoning)) view.note(text ? "Writing…" : "Thinking…");
        if (reasoning) view.think(reasoning);
        turn.answer += text;
        view.feed.push(text);
      };
      this.#request = this.#model.generate("Chat", { type: "chat", messages }, onText, (ending) => {
        if (ending.code === "prompt_too_long" && shrinks && question.length < room / 2) {
          return send(room / 2, shrinks - 1);
        }
        this.#ended(turn, ending);
        view.finish();
      });
    };
    const context = this.#status.worker?.context ?? ASSUMED_CONTEXT;
    send(context * PROMPT_SHARE * CHARACTERS_PER_TOKEN, SHRINKS);
  }

  #ended(turn, { type, message, finish_reason, stats, notice }) {
    this.#request = null;
    swap(byId("send"), byId("stop-chat"));
    if (type === "error") {
      Object.assign(turn, { ending: message, failed: true });
      if (!byId("question").value) this.#setQuestion(turn.question);
    } else {
      const speed = stats.tokens_per_second ? ` at ${rate(stats.tokens_per_second)}` : "";
      turn.ending =
        `${ENDINGS[finish_reason] ?? ""} ${count(stats.output_tokens, "token")}${speed}`.trim();
      if (notice) turn.notes.push(notice);
    }
    this.#keep(turn);
  }

  #showTurn(turn) {
    const markdown = new Markdown((code) => {
      if (this.#editor.buffer) this.#editor.insert(code);
      else toast("Open a file first, to insert this into.");
    });
    const about = turn.subject && element("small", "", turn.subject);
    const [leftOut, footer] = [element("p", "left-out"), element("p", "note")];
    const thoughts = document.createTextNode("");
    const reasoning = element(
      "details",
      { className: "reasoning", hidden: true },
      element("summary", "", "Reasoning"),
      element("p", "", thoughts),
    );
    const answer = element(
      "div",
      { className: "answer", ariaBusy: true },
      leftOut,
      reasoning,
      markdown.root,
      footer,
    );
    byId("messages").append(
      element("div", "question", about, element("p", "", turn.question)),
      answer,
    );
    const feed = new Feed((text) => markdown.write(text));
    const note = (text) => (setText(leftOut, turn.notes.join(" ")), setText(footer, text));
    const finish = () =>
      feed.end(() => {
        markdown.end();
        note(turn.ending);
        footer.classList.toggle("problem", Boolean(turn.failed));
        answer.ariaBusy = false;
      });
    const think = (text) => (thoughts.appendData(text), (reasoning.hidden = false));
    return { feed, note, think, finish };
  }

  /** Beside what is stored, which another tab may have added to. */
  #keep(turn) {
    if (!this.#turns.includes(turn)) return; // a new chat has begun
    const turns = [...(recall(this.#key) ?? []).filter(({ id }) => id !== turn.id), turn];
    let left = KEPT_CHARACTERS;
    const tooOld = turns.findLastIndex(
      ({ question, code, answer }) => (left -= question.length + code.length + answer.length) < 0,
    );
    remember(this.#key, turns.slice(tooOld + 1));
  }

  #clear() {
    this.#request?.cancel();
    this.#turns = [];
    forget(this.#key);
    byId("messages").replaceChildren();
    this.focus();
  }
}
