// Offers the workspace's files after an @ in a text field.

import { element } from "../ui/dom.js";
import { baseName, folderOf } from "../ui/format.js";
import { findFiles } from "../workspace/finder.js";

const MOST_SHOWN = 8;
const MENTION = /(?<=^|[\s(])@([^\s@]*)$/;

/** Call this before anything else listens to the field's keys, since the list takes Enter. */
export function offerFiles(field, list, workspace) {
  let found = [];
  let chosen = 0;
  const typed = () => MENTION.exec(field.value.slice(0, field.selectionStart));

  function show(files) {
    found = files;
    list.hidden = !found.length;
    list.replaceChildren(...found.map(option));
    choose(0);
  }

  function search() {
    const mention = typed();
    show(mention ? findFiles(workspace, mention[1], MOST_SHOWN) : []);
  }

  function option(file, at) {
    const onmousedown = (event) => (event.preventDefault(), take(file)); // the focus stays
    const row = element("div", { role: "option", id: `mention-${at}`, onmousedown });
    row.append(baseName(file.path), element("small", "", folderOf(file.path)));
    return row;
  }

  function choose(at) {
    chosen = (at + found.length) % found.length;
    for (const [index, row] of [...list.children].entries()) row.ariaSelected = index === chosen;
    field.setAttribute("aria-activedescendant", list.children[chosen]?.id ?? "");
  }

  function take({ path }) {
    field.setRangeText(`@${path} `, typed().index, field.selectionStart, "end");
    field.dispatchEvent(new Event("input"));
  }

  const keys = {
    ArrowDown: () => choose(chosen + 1),
    ArrowUp: () => choose(chosen - 1),
    Enter: () => take(found[chosen]),
    Tab: () => take(found[chosen]),
    Escape: () => show([]),
  };
  field.addEventListener("input", search);
  field.addEventListener("blur", () => show([]));
  field.addEventListener("click", () => show([]));
  field.addEventListener("keydown", (event) => {
    if (!found.length || event.isComposing) return;
    if (["ArrowLeft", "ArrowRight", "Home", "End"].includes(event.key) || !typed()) return show([]);
    if (!Object.hasOwn(keys, event.key) || event.shiftKey) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    keys[event.key]();
  });
}
