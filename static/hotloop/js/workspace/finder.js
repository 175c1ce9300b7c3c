// Go to file: opens a file by some letters of its path.

import { byId, element } from "../ui/dom.js";
import { baseName, folderOf } from "../ui/format.js";

const MOST_SHOWN = 40;

/** Returns the function that opens the finder. */
export function setUpFinder(workspace, editor) {
  const [dialog, field, list] = ["finder", "finder-field", "finder-list"].map(byId);
  let found = [];
  let chosen = 0;

  function search() {
    found = findFiles(workspace, field.value, MOST_SHOWN);
    list.replaceChildren(...found.map(option));
    byId("finder-empty").hidden = found.length > 0;
    choose(0);
  }

  function option(file, at) {
    const options = { role: "option", id: `found-${at}`, onclick: () => open(file) };
    return element("div", options, baseName(file.path), element("small", "", folderOf(file.path)));
  }

  function choose(at) {
    chosen = (at + found.length) % found.length;
    for (const [index, row] of [...list.children].entries()) row.ariaSelected = index === chosen;
    field.setAttribute("aria-activedescendant", list.children[chosen]?.id ?? "");
    list.children[chosen]?.scrollIntoView({ block: "nearest" });
  }

  function open(file) {
    dialog.close();
    editor.open(file);
  }

  field.addEventListener("input", search);
  field.addEventListener("keydown", (event) => {
    if (!found.length || !["ArrowDown", "ArrowUp", "Enter"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Enter") open(found[chosen]);
    else choose(chosen + (event.key === "ArrowDown" ? 1 : -1));
  });
  return (byId("find-file").onclick = () => {
    field.value = "";
    dialog.showModal();
    search();
  });
}

/** The files whose paths best fit some letters. */
export function findFiles(workspace, letters, most) {
  const query = letters.toLowerCase().replaceAll(" ", "");
  return [...workspace.files.values()]
    .map((file) => ({ file, rank: rank(file.path.toLowerCase(), query) }))
    .filter((one) => one.rank)
    .sort((a, b) => a.rank - b.rank || a.file.path.length - b.file.path.length)
    .slice(0, most)
    .map((one) => one.file);
}

/** Lower is better, and 0 is no match. */
function rank(path, query) {
  if (baseName(path).startsWith(query)) return 1;
  if (baseName(path).includes(query)) return 2;
  if (path.includes(query)) return 3;
  let at = 0;
  return [...query].every((letter) => (at = path.indexOf(letter, at) + 1)) ? 4 : 0;
}
