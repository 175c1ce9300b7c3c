// Says whether all is saved, and asks what to do about a file that can't be.

import { askAboutCollisions } from "../diff/collisions.js";
import { button, byId, element, setText } from "../ui/dom.js";
import { moment } from "../ui/format.js";

// The worst comes first.
const LABELS = {
  conflict: "Not saved",
  refused: "Not saved",
  offline: "Kept in this browser",
  saving: "Saving…",
  saved: "Saved",
};
const REST = "Choose which to keep there. All other changes of both are kept.";

export function showSaving(workspace) {
  const bar = byId("file-problem");
  let shown = { buffer: null, message: "" };

  function show() {
    const { buffers } = workspace;
    const state =
      Object.keys(LABELS).find((one) => buffers.some((b) => b.state === one)) ?? "saved";
    byId("saving").dataset.state = state;
    setText(byId("saving"), LABELS[state]);
    const buffer = buffers.find(needsExplaining);
    const message = buffer ? explain(buffer) : "";
    if (buffer === shown.buffer && message === shown.message) return;
    shown = { buffer, message };
    bar.hidden = !buffer;
    bar.replaceChildren(
      element("p", "", message),
      element("div", "actions", ...(buffer ? remedies(buffer) : [])),
    );
  }

  workspace.on("state", show);
  show();
}

/** A lost connection or login has the banner. */
function needsExplaining({ state, refusal, isShutOut }) {
  if (isShutOut) return false;
  if (state === "offline") return refusal.code !== "offline";
  return state === "conflict" || state === "refused";
}

function explain({ state, file, refusal, closedTab }) {
  if (state !== "conflict") return `${file.path} is not saved. ${refusal.message}`;
  if (!closedTab) return `Another tab changed the same lines of ${file.path}. ${REST}`;
  const when = closedTab.time ? ` (${moment(closedTab.time)})` : "";
  const source = `A closed tab left unsaved changes to ${file.path}${when}, shown here.`;
  return `${source} Some of those lines have been saved differently. ${REST}`;
}

function choices({ closedTab }) {
  return [
    [closedTab ? "Keep the closed tab's" : "Keep mine", "mine"],
    [closedTab ? "Keep the saved lines" : "Take theirs", "theirs"],
    ["Keep both", "both"],
  ];
}

function remedies(buffer) {
  if (buffer.state === "conflict") {
    return [
      button("Compare", () => compare(buffer)),
      ...choices(buffer).map(([label, choice]) => button(label, () => buffer.resolve(choice))),
    ];
  }
  if (buffer.refusal.code === "encoding")
    return [button("Save as UTF-8", () => buffer.saveAsUtf8())];
  return [button("Try again", () => buffer.sync())];
}

async function compare(buffer) {
  const { path } = buffer.file;
  const choice = await askAboutCollisions(() => buffer.merged(), {
    title: `Two versions of ${path}`,
    legend: buffer.closedTab
      ? "The saved lines are marked −, and the closed tab's +."
      : "The other tab's lines are marked −, and yours +.",
    path,
    answers: choices(buffer),
  });
  if (choice) buffer.resolve(choice);
}
