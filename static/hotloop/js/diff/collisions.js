// Shows where two sets of changes collide, and asks which to keep there.

import { choose } from "../ui/dialogs.js";
import { element } from "../ui/dom.js";
import { rowsBetween } from "./rows.js";
import { diffView } from "./view.js";

const REST = "The choice is only about these lines. All other changes of both are kept.";
const CHANGED = "These lines changed again while you were choosing.";

const linesOf = ({ collisions }) => JSON.stringify(collisions.map((one) => [one.mine, one.theirs]));

/**
 * Resolves to the chosen answer's value, or to null. `merged()` gives the merge as it is now, and
 * the question is asked again if its collisions are no longer those that were shown.
 */
export async function askAboutCollisions(merged, { title, legend, path, answers }) {
  for (let warning = null; ; warning = element("p", "warn", CHANGED)) {
    const shown = merged();
    if (!shown.collisions.length) return "both";
    const view = diffView(rowsBetween(shown.textFor("theirs"), shown.textFor("mine")), path);
    const content = [warning, element("p", "", `${legend} ${REST}`), view];
    const choice = await choose(title, content, answers, { wide: true });
    if (!choice || linesOf(merged()) === linesOf(shown)) return choice;
  }
}
