// Run and Run tests: each is a socket of its own to the sandbox, for as long as the program runs.

import { given, socketUrl } from "../server/http.js";
import { button, byId, element, setText } from "../ui/dom.js";
import { baseName, duration, fenced, whole } from "../ui/format.js";
import { showPane } from "../ui/layout.js";
import { keepField } from "../ui/storage.js";
import { reporting, toast } from "../ui/toasts.js";
import { Output, plainText } from "./output.js";

const LOST = { type: "error", message: "The connection was lost, which stopped the program." };

const TRACEBACK_CHARACTERS = 1200; // the end of a program's output, which Fix this quotes

/** A message's first line, with the next one if the first only leads up to it. */
function headline(message) {
  const [first = "", next = ""] = message.split("\n").filter((line) => line.trim());
  return first.endsWith(":") ? `${first} ${next}` : first;
}

export class Console {
  #workspace;
  #editor;
  #status;
  #output = new Output((path, line, label) => this.#link(path, line, label));
  #socket = null;
  #script = null; // the path of the program that is running
  #marked = [];
  #onFix;

  /** `onFix` gets the task for the agent when Fix this is pressed. */
  constructor({ workspace, editor, status, onFix }) {
    this.#onFix = onFix;
    this.#workspace = workspace;
    this.#editor = editor;
    this.#status = status;
    keepField(byId("arguments"), `${workspace.id}.arguments`);
    keepField(byId("program-input"), `${workspace.id}.input`);
    byId("run").onclick = () => this.runFile();
    byId("run-tests").onclick = () => (showPane("code"), this.runTests());
    byId("stop-program").onclick = () => this.#stop();
    status.on("change", () => this.#showControls());
    editor.on("open", () => this.#showControls());
  }

  runFile() {
    if (byId("run").disabled) return;
    const { path } = this.#editor.file;
    const job = {
      script: path,
      arguments: byId("arguments").value,
      input: byId("program-input").value,
    };
    this.#start(job, `Running ${path}…`);
  }

  runTests() {
    if (!byId("run-tests").disabled) this.#start({}, "Running the tests…");
  }

  /** Runs the tests, unless that would end a program. */
  runTestsIfFree() {
    if (this.#script) toast(`${this.#script} is still running, so the tests were not run.`);
    else this.runTests();
  }

  /** It takes the place of a program that is still running. */
  #start = reporting(async (job, title) => {
    await this.#workspace.flush();
    this.#socket?.close();
    this.#script = job.script;
    const socket = new WebSocket(socketUrl(`/ws/workspaces/${this.#workspace.id}/execute`));
    this.#socket = socket;
    let tail = "";
    const take = (frame) => {
      if (this.#socket !== socket) return;
      if (frame.type === "output") {
        this.#output.push(frame.text);
        tail = (tail + frame.text).slice(-TRACEBACK_CHARACTERS);
      } else {
        this.#ended(frame);
        if (job.script && frame.exit_code && !frame.reason) this.#offerFix(job, tail);
      }
    };
    socket.onopen = () => socket.send(JSON.stringify(job));
    socket.onmessage = ({ data }) => take(JSON.parse(data));
    socket.onclose = () => take(LOST);
    this.#output.clear();
    this.#showFailures([]);
    byId("fix-program").hidden = true;
    this.#show("running", title);
  });

  #stop() {
    if (this.#socket.readyState === WebSocket.OPEN) return this.#socket.send("stop");
    this.#ended({ type: "error", message: "The run was stopped." });
  }

  #ended({ type, message, reason, seconds, exit_code, runner, passed, counts, failures }) {
    this.#socket.close();
    this.#socket = this.#script = null;
    if (type === "error") return this.#show("bad", message);
    const time = duration(1000 * seconds);
    if (!counts) {
      const text = reason || `Exited with status ${exit_code} after ${time}`;
      return this.#show(exit_code === 0 ? "good" : "bad", text);
    }
    const parts = Object.entries(counts).sort();
    const tally = parts
      .map(([outcome, n]) => `${whole(n)} ${outcome.replace("_", " ")}`)
      .join(", ");
    const advice = runner === "pytest" ? " Name a file test_*.py." : "";
    const summary = tally ? `${tally} in ${time}` : `No tests were found by ${runner}.${advice}`;
    this.#showFailures(failures);
    this.#show(passed ? "good" : "bad", reason ? `${reason} ${tally}` : summary);
  }

  /** Offers to hand a program that failed to the agent, with the end of what it printed. */
  #offerFix({ script, arguments: words }, tail) {
    const isCut = tail.length === TRACEBACK_CHARACTERS;
    const printed = plainText(isCut ? tail.slice(tail.indexOf("\n") + 1) : tail).trim();
    if (!printed) return;
    const command = `${script} ${words}`.trim();
    const task = `Running ${command} ends in this error. Fix its cause.\n\n${fenced(printed)}`;
    byId("fix-program").onclick = () => this.#onFix(task);
    byId("fix-program").hidden = false;
  }

  #show(state, text) {
    byId("console").dataset.state = state;
    setText(byId("console-summary"), text);
    byId("console-summary").title = text;
    this.#showControls();
  }

  #showControls() {
    const isOff = Boolean(this.#status.sandboxProblem);
    const stop = byId("stop-program");
    byId("run-tests").disabled = isOff;
    const isRunnable = given.runnable.some((suffix) => this.#editor.file?.path.endsWith(suffix));
    byId("run").disabled = isOff || !isRunnable;
    if (!this.#socket && document.activeElement === stop) byId("run-tests").focus();
    stop.hidden = !this.#socket;
  }

  #showFailures(failures) {
    const places = failures.map(({ frames }) =>
      frames.findLast(({ path }) => this.#workspace.fileAt(path)),
    );
    const rows = failures.map(({ test, message }, at) => {
      const { path, line } = places[at] ?? {};
      const link = path && this.#link(path, line, `${path}:${line}`);
      const head = element(
        "div",
        "",
        element("b", "", test.split("::").slice(1).join("::") || test),
        link,
      );
      const task = `Make the failing test ${test} pass.`;
      const fix = button("Fix this", () => this.#onFix(task), "fix");
      fix.ariaDescription = test;
      return element("li", "", head, fix, element("p", { title: message }, headline(message)));
    });
    byId("failures").replaceChildren(...rows);
    byId("failures").hidden = !rows.length;
    this.#mark(failures.map(({ message }, at) => ({ ...places[at], message })));
  }

  /** Marks the failing lines in the editor's gutter. */
  #mark = reporting(async (places) => {
    for (const session of this.#marked) session.clearAnnotations();
    const marked = (this.#marked = []);
    for (const [path, here] of Map.groupBy(places, (place) => place.path)) {
      const file = this.#workspace.fileAt(path);
      if (!file?.encoding) continue;
      const { session } = await this.#workspace.buffer(file);
      if (marked !== this.#marked) return;
      marked.push(session);
      session.setAnnotations(
        here.map((one) => ({ row: one.line - 1, type: "error", text: one.message })),
      );
    }
  });

  #link(path, line, label) {
    const file = this.#workspace.fileAt(path.replace(/^\.\//, "")) ?? this.#fileNamed(path);
    return file && button(label, () => this.#editor.open(file, { line }), "link");
  }

  /** Java and Go name a file without its folder, which is enough if only one has that name. */
  #fileNamed(name) {
    if (!/^\w+\.(java|go)$/.test(name)) return null;
    const found = [...this.#workspace.files.values()].filter(({ path }) => baseName(path) === name);
    return found.length === 1 ? found[0] : null;
  }
}
