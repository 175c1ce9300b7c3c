// The file tree. Its rows are a flat list, and only those of open folders exist.

import { byId, element, icon } from "../ui/dom.js";
import { baseName, folderOf } from "../ui/format.js";

const OPEN_UP_TO_FILES = 40; // in a larger workspace, folders start closed
const LONG_ROWS = 1000; // from here on, having the browser skip unseen rows pays
const byName = new Intl.Collator(undefined, { numeric: true }).compare;

/** A folder's path ends in a slash here. */
export class Tree {
  /** The path that the keyboard is on, and that Rename and Delete mean. */
  selected = null;
  #list = byId("tree");
  #workspace;
  #editor;
  #children = new Map(); // from each folder to the paths in it, sorted
  #rows = new Map();
  #toggled = new Set();
  #startOpen;
  #files; // the workspace's, as they were when the rows were made
  #frontId = null;

  constructor(workspace, editor) {
    this.#workspace = workspace;
    this.#editor = editor;
    this.#startOpen = workspace.files.size <= OPEN_UP_TO_FILES;
    workspace.on("files", () => this.#index());
    editor.on("open", () => {
      const { file } = editor;
      if (file && file.id !== this.#frontId) this.#reveal(file.path);
      this.#frontId = file?.id;
    });
    this.#list.addEventListener("click", ({ target }) => {
      const path = target.closest("[role=treeitem]")?.title;
      if (path) this.#activate(path);
    });
    this.#list.addEventListener("keydown", (event) => this.#steer(event));
    this.#index();
  }

  focus() {
    this.#select(this.selected, true);
  }

  #isOpen(folder) {
    return this.#startOpen !== this.#toggled.has(folder);
  }

  #index() {
    const children = new Map([["", []]]);
    const add = (path) => {
      const parent = parentOf(path);
      if (!children.has(parent)) (children.set(parent, []), add(parent));
      children.get(parent).push(path);
    };
    for (const { path } of this.#workspace.files.values()) add(path);
    for (const paths of children.values()) {
      paths.sort((a, b) => isFolder(b) - isFolder(a) || byName(a, b));
    }
    this.#children = children;
    const moved = this.#movedSelection();
    this.#files = this.#workspace.files;
    this.#draw();
    if (moved) this.#reveal(moved);
  }

  /** The new path of the selected file or folder, if it has just been renamed. */
  #movedSelection() {
    const { selected } = this;
    if (!selected || this.#children.has(selected) || this.#workspace.fileAt(selected)) return null;
    const isInside = ({ path }) =>
      isFolder(selected) ? path.startsWith(selected) : path === selected;
    const old = [...this.#files.values()].find(isInside);
    const path = this.#workspace.files.get(old?.id)?.path;
    return path?.slice(0, path.length - (old.path.length - selected.length));
  }

  #draw() {
    const hadFocus = this.#list.contains(document.activeElement);
    const place = [...this.#rows.keys()].indexOf(this.selected);
    const rows = new Map();
    const walk = (folder, level) => {
      for (const path of this.#children.get(folder)) {
        const row = this.#rows.get(path) ?? newRow(path, level);
        rows.set(path, row);
        if (!isFolder(path)) continue;
        row.ariaExpanded = this.#isOpen(path);
        if (this.#isOpen(path)) walk(path, level + 1);
      }
    };
    walk("", 1);
    // Rows that stay are left in place: laying out thousands again is what would be slow.
    for (const [path, row] of this.#rows) if (!rows.has(path)) row.remove();
    let next = this.#list.firstElementChild;
    for (const row of rows.values()) {
      if (row === next) next = next.nextElementSibling;
      else this.#list.insertBefore(row, next);
    }
    this.#rows = rows;
    this.#list.classList.toggle("long", rows.size > LONG_ROWS);
    const nearest = () => [...rows.keys()][Math.max(0, Math.min(place, rows.size - 1))];
    this.#select(rows.has(this.selected) ? this.selected : nearest(), hadFocus);
  }

  #select(path = null, focus = false) {
    const [old, row] = [this.#rows.get(this.selected), this.#rows.get(path)];
    this.selected = path;
    if (old) Object.assign(old, { tabIndex: -1, ariaSelected: false });
    if (row) Object.assign(row, { tabIndex: 0, ariaSelected: true });
    if (focus) row?.focus();
    byId("rename-file").disabled = byId("delete-file").disabled = !row;
  }

  #reveal(path) {
    if (!this.#rows.has(path)) {
      for (let folder = parentOf(path); folder; folder = parentOf(folder)) {
        if (!this.#isOpen(folder)) this.#flip(folder);
      }
      this.#draw();
    }
    if (path === this.selected || !this.#rows.has(path)) return;
    this.#select(path, this.#list.contains(document.activeElement));
    this.#rows.get(path).scrollIntoView({ block: "nearest" });
  }

  #flip(folder) {
    if (!this.#toggled.delete(folder)) this.#toggled.add(folder);
  }

  #activate(path) {
    this.#select(path);
    if (!isFolder(path)) return this.#editor.open(this.#workspace.fileAt(path));
    this.#flip(path);
    this.#draw();
  }

  #steer(event) {
    const path = this.selected;
    const row = this.#rows.get(path);
    const go = (to) => to && this.#select(to.title, true);
    const isOpen = isFolder(path) && this.#isOpen(path);
    const action = {
      ArrowDown: () => go(row.nextElementSibling),
      ArrowUp: () => go(row.previousElementSibling),
      Home: () => go(this.#list.firstElementChild),
      End: () => go(this.#list.lastElementChild),
      ArrowRight: () =>
        isOpen ? go(row.nextElementSibling) : isFolder(path) && this.#activate(path),
      ArrowLeft: () => (isOpen ? this.#activate(path) : go(this.#rows.get(parentOf(path)))),
      Enter: () => this.#activate(path),
      " ": () => this.#activate(path),
      F2: () => byId("rename-file").click(),
      Delete: () => byId("delete-file").click(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}

const isFolder = (path) => path.endsWith("/");
const parentOf = (path) => folderOf(path.replace(/\/$/, ""));

function newRow(path, level) {
  const name = element("span", "", baseName(path.replace(/\/$/, "")));
  const options = { role: "treeitem", title: path, ariaLevel: level, tabIndex: -1 };
  const row = element("div", options, isFolder(path) && icon("chevron"), name);
  row.style.setProperty("--level", level);
  return row;
}
