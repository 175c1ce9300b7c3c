// New, Rename and Delete, for what is selected in the tree.

import { askName, confirmDeletion } from "../ui/dialogs.js";
import { byId } from "../ui/dom.js";
import { count, folderOf } from "../ui/format.js";
import { reporting } from "../ui/toasts.js";

export function setUpFileActions(workspace, editor, tree) {
  const selected = () => tree.selected.replace(/\/$/, "");

  async function create() {
    const value = folderOf(tree.selected ?? "");
    const file = await askName({
      title: "New file",
      label: "Path (a slash makes a folder)",
      value,
      selected: [value.length, value.length],
      action: "Create",
      use: (path) => workspace.create(path),
    });
    if (file) editor.open(file);
  }

  async function rename() {
    const path = selected();
    const start = folderOf(path).length;
    const dot = path.lastIndexOf(".");
    await askName({
      title: `Rename ${path}`,
      label: "New path (another folder moves it)",
      value: path,
      selected: [start, dot > start ? dot : path.length],
      action: "Rename",
      use: (to) => workspace.move(path, to),
    });
    tree.focus();
  }

  async function remove() {
    const path = selected();
    const inside = [...workspace.files.values()].filter((file) => file.path.startsWith(`${path}/`));
    const what = inside.length ? `This deletes ${count(inside.length, "file")}, and` : "This";
    if (await confirmDeletion(`Delete ${path}?`, `${what} can't be undone.`)) {
      await workspace.remove(path);
      tree.focus();
    }
  }

  byId("new-file").onclick = byId("first-file").onclick = create;
  byId("rename-file").onclick = rename;
  byId("delete-file").onclick = reporting(remove);
}
