// Goes back to how things were before a turn.

import { call } from "../server/http.js";
import { choose } from "../ui/dialogs.js";
import { element } from "../ui/dom.js";
import { whole } from "../ui/format.js";
import { toast } from "../ui/toasts.js";
import { decisionsOf } from "./runs.js";

const PATHS_NAMED = 8;
const HALFWAY = "Stopped going back. The turns stay, and each shows what is still accepted.";

/** Asks first. Resolves to null if it did not go back, and else to whether any file changed. */
export async function goBack(first, { workspace, runs, decider }) {
  await Promise.all([workspace.flush(), runs.load()]);
  const conversation = runs.of(first.conversation);
  const turns = conversation.slice(conversation.indexOf(first)).filter((run) => !run.undone);
  const accepted = turns.filter((run) => decisionsOf(run).includes("accepted"));
  const route = runs.route(first, "/back");
  const choice = await ask(turns.length, accepted.length > 0, (await call("GET", route)).paths);
  if (!choice) return null;
  for (const run of choice === "keep" ? accepted.toReversed() : []) {
    for (const change of (await call("GET", runs.route(run))).changes) {
      if (await decider.decide(run, change, change.keys, "undone")) continue;
      toast(HALFWAY);
      return null;
    }
  }
  await workspace.flush();
  workspace.changedTo(await call("POST", route, { discard_edits: choice === "discard" }));
  await runs.load();
  return choice === "discard" || accepted.length > 0;
}

/** Resolves to "keep" or "discard", for the person's own edits, or to null. */
async function ask(turns, isAnyAccepted, paths) {
  const later = turns > 2 ? `${whole(turns - 1)} later ones` : "next";
  const which = turns > 1 ? `this turn and the ${later}` : "this turn";
  const files = isAnyAccepted
    ? "The changes that you accepted are taken out of the files. What you typed yourself stays."
    : "None of that was accepted, so the files stay as they are.";
  const more = paths.length > PATHS_NAMED ? ` and ${whole(paths.length - PATHS_NAMED)} more` : "";
  const discard = element("input", { type: "checkbox" });
  const option = element(
    "label",
    "option",
    discard,
    element("span", "", "Discard my own edits too"),
    element(
      "small",
      "",
      "Every file becomes what it was then, and that can't be undone. ",
      `It changes ${paths.slice(0, PATHS_NAMED).join(", ")}${more}.`,
    ),
  );
  const content = [element("p", "", `The agent forgets ${which}. ${files}`)];
  if (paths.length) content.push(option);
  const answers = [["Go back", true, "primary"]];
  const isWanted = await choose("Go back to before this turn?", content, answers);
  return isWanted && (discard.checked ? "discard" : "keep");
}
