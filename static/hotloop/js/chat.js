// The chat pane. The whole conversation goes with each request, and the worker's cache spares it
// from reading the earlier turns again.

import { FILE_NAME } from "./editor.js";
import { MarkdownView } from "./markdown.js";
import { byId, element } from "./page.js";
import { Runner } from "./runner.js";

const INSTRUCTIONS = "You are a programming assistant. Answer briefly, with code in fenced blocks.";
const NEAR_THE_END_PX = 40;

export class Chat {
  #editor;
  #runner;
  #history = [];

  constructor(socket, speed, editor) {
    const question = byId("question");
    const starters = [...byId("starters").querySelectorAll("button")];
    this.#editor = editor;
    this.#runner = new Runner(socket, speed, [byId("send"), ...starters], byId("chat-stop"));

    for (const starter of starters) {
      starter.addEventListener("click", () => this.#ask(starter.textContent));
    }
    byId("new-chat").addEventListener("click", () => this.#clear());
    byId("composer").addEventListener("submit", (event) => {
      event.preventDefault();
      if (!this.#runner.ready || !question.value.trim()) return;
      this.#ask(question.value);
      question.value = "";
    });
    question.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      byId("composer").requestSubmit();
    });
  }

  async #ask(content) {
    const history = this.#history; // a new chat replaces the list, and this reply stays out of it
    const turn = { role: "user", content };
    const note = element("p", "note");
    const answer = element("div", "message answer", note);
    const view = new MarkdownView(note);

    byId("starters").hidden = true;
    byId("messages").append(element("div", "message question", element("p", "", content)), answer);
    byId("question").focus();
    scrollToEnd();

    const frame = { type: "chat", messages: [this.#systemMessage(), ...history, turn] };
    const show = (piece) => {
      const following = isNearTheEnd();
      view.append(piece);
      if (following) scrollToEnd();
    };
    answer.ariaBusy = "true"; // so that a screen reader reads it once, when it is whole
    const ending = await this.#runner.run(frame, show, note);
    answer.ariaBusy = "false";

    if (view.text) history.push(turn, { role: "assistant", content: view.text });
    else if (ending.type === "error") byId("question").value ||= content;
  }

  #systemMessage() {
    const file = byId("share-file").checked ? this.#editor.getValue() : "";
    const shown = `\n\nThe user has ${FILE_NAME} open:\n\`\`\`python\n${file}\n\`\`\``;
    return { role: "system", content: file.trim() ? INSTRUCTIONS + shown : INSTRUCTIONS };
  }

  #clear() {
    this.#runner.stop();
    this.#history = [];
    byId("messages").replaceChildren();
    byId("starters").hidden = false;
    byId("question").focus();
  }
}

function isNearTheEnd() {
  const { scrollHeight, scrollTop, clientHeight } = byId("conversation");
  return scrollHeight - scrollTop - clientHeight < NEAR_THE_END_PX;
}

function scrollToEnd() {
  const conversation = byId("conversation");
  conversation.scrollTop = conversation.scrollHeight;
}
