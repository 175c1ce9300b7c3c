// Says whether all is saved, and asks what to do about a file that can't be.

import { rowsBetween } from "../diff/rows.js";
import { diffView } from "../diff/view.js";
import { button, byId, element, setText } from "../ui/dom.js";
import { choose } from "../ui/dialogs.js";

// The worst comes first.
const LABELS = {
  conflict: "Not saved",
  refused: "Not saved",
  offline: "Kept in this browser",
  saving: "Saving…",
  saved: "Saved",
};
const CHOICES = [
  ["Keep mine", "mine"],
  ["Take theirs", "theirs"],
  ["Keep both", "both"],
];

export function showSaving(workspace, editor) {
  const bar = byId("file-problem");
  let shown = "";

  function show() {
    const { buffers } = workspace;
    const state =
      Object.keys(LABELS).find((one) => buffers.some((b) => b.state === one)) ?? "saved";
    byId("saving").dataset.state = state;
    setText(byId("saving"), LABELS[state]);
    setText(byId("encoding"), (editor.buffer?.file ?? editor.file)?.encoding.toUpperCase() ?? "");
    const stuck = buffers.find(needsExplaining);
    const message = stuck ? explain(stuck) : "";
    if (message === shown) return;
    shown = message;
    bar.hidden = !stuck;
    bar.replaceChildren(
      element("p", "", message),
      element("div", "actions", ...(stuck ? remedies(stuck) : [])),
    );
  }

  workspace.on("state", show);
  editor.on("open", show);
}

/** A lost connection or login has the banner. */
function needsExplaining({ state, refusal, isShutOut }) {
  if (isShutOut) return false;
  if (state === "offline") return refusal.code !== "offline";
  return state === "conflict" || state === "refused";
}

function explain({ state, file, refusal }) {
  if (state !== "conflict") return `${file.path} is not saved. ${refusal.message}`;
  return `Another tab changed the same lines of ${file.path}. Neither version is lost: choose one.`;
}

function remedies(buffer) {
  if (buffer.state === "conflict") {
    const choices = CHOICES.map(([label, choice]) => button(label, () => buffer.resolve(choice)));
    return [button("Compare", () => compare(buffer)), ...choices];
  }
  if (buffer.refusal.code === "encoding")
    return [button("Save as UTF-8", () => buffer.saveAsUtf8())];
  return [button("Try again", () => buffer.sync())];
}

async function compare(buffer) {
  const { path } = buffer.file;
  const legend = element("p", "", "The other tab's lines are marked −, and yours +.");
  const view = diffView(rowsBetween(buffer.theirs.text, buffer.text), path);
  const choice = await choose(`Two versions of ${path}`, [legend, view], CHOICES, { wide: true });
  if (choice && buffer.theirs) buffer.resolve(choice);
}
