// Files, a folder or a zip, from a picker or dropped on the page.

import { Refusal, call, given } from "../server/http.js";
import { choose } from "../ui/dialogs.js";
import { byId, element } from "../ui/dom.js";
import { count, whole } from "../ui/format.js";
import { forget, recall, remember } from "../ui/storage.js";
import { reporting, toast } from "../ui/toasts.js";
import { goTo } from "./switcher.js";

const MIB = 1 << 20;
const MOST_LISTED = 200;
const ENCODING_ADVICE =
  "An encoding that a file doesn't declare is a guess. To correct it, press it in the editor's foot.";

const isZip = ({ path }) => /^[^/]+\.zip$/i.test(path);

/** Below, an item is a `file` with its `path`. */
export function setUpImporting(workspace, editor) {
  async function addFiles(items) {
    const report = await call("POST", workspace.route("import"), await pack(items));
    workspace.changedTo(report.workspace);
    const first = report.imported && workspace.fileAt(items[0].path);
    if (first) await editor.open(first);
    showReport(report);
  }

  async function openAsWorkspace(body, name = "") {
    const { workspace: made, ...report } = await call(
      "POST",
      `import?${new URLSearchParams({ name })}`,
      body,
    );
    remember(`${made.id}.report`, report); // for the page that shows the new workspace
    goTo(made.id);
  }

  /** One zip or one folder is a project of its own. Anything else joins this workspace. */
  const take = reporting(async (items) => {
    if (!items.length) throw new Refusal("empty", "There is no file to import.");
    const folder = `${items[0].path.split("/")[0]}/`;
    toast(`Importing ${count(items.length, "file")}…`);
    if (items.length === 1 && isZip(items[0])) {
      const [{ file, path }] = items;
      checkSize(file.size);
      await openAsWorkspace(new Blob([file], { type: "application/zip" }), path.slice(0, -4));
    } else if (items.every(({ path }) => path.startsWith(folder))) {
      await openAsWorkspace(await pack(items), folder.slice(0, -1));
    } else {
      await addFiles(items);
    }
  });

  for (const control of document.querySelectorAll("[data-picks]")) {
    const picker = byId(control.dataset.picks);
    control.onclick = () => (byId("transfer").hidePopover(), picker.click());
    picker.onchange = async () => {
      await take(
        [...picker.files].map((file) => ({ file, path: file.webkitRelativePath || file.name })),
      );
      picker.value = "";
    };
  }
  watchDrops(take);

  const report = recall(`${workspace.id}.report`);
  forget(`${workspace.id}.report`);
  if (report) showReport(report);
}

/** The listing on one line, and then the files that the server wants of it. */
async function pack(items) {
  const listing = { files: items.map(({ file, path }) => [path, file.size]) };
  const { wanted } = await call("POST", "sift", listing);
  return new Blob([JSON.stringify(listing), "\n", ...wanted.map((at) => items[at].file)]);
}

function checkSize(bytes) {
  if (bytes <= given.uploadBytes) return;
  const sizes = `${whole(bytes / MIB)} MiB, and the limit is ${whole(given.uploadBytes / MIB)} MiB`;
  throw new Refusal("too_large", `This zip has ${sizes}. Unpack it, and import its folder.`);
}

function watchDrops(take) {
  const listen = (name, listener) => {
    const ifFiles = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      listener(event);
    };
    addEventListener(name, ifFiles, { capture: true });
  };
  const target = byId("drop-target");
  listen("dragenter", () => (target.hidden = false));
  listen("dragover", () => (target.hidden = false));
  listen("dragleave", (event) => (target.hidden = event.target === target));
  listen("drop", async ({ dataTransfer }) => {
    target.hidden = true;
    const found = [...dataTransfer.items]
      .filter(({ kind }) => kind === "file")
      .map((item) => {
        const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
        return entry ? walk(entry) : { file, path: file.name };
      });
    await Promise.all(found).then(
      (items) => take(items.flat()),
      (error) => toast(`What was dropped can't be read. ${error.message}`, "problem"),
    );
  });
}

async function walk(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ file, path: entry.fullPath.slice(1) }];
  }
  const reader = entry.createReader();
  const next = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  const inside = [];
  for (let batch = await next(); batch.length; batch = await next()) inside.push(...batch);
  return (await Promise.all(inside.map(walk))).flat();
}

function showReport({ imported, folder, skipped, uneditable, encodings }) {
  const title = `Imported ${count(imported, "file")}`;
  const why = ({ reason, files }) => (files > 1 ? `${reason}, ${count(files, "file")}` : reason);
  const sections = [
    ["Skipped", skipped.map((one) => [one.path, why(one)])],
    ["Kept, but not for editing", uneditable.map((path) => [path, "binary or large"])],
    ["Kept in their own encoding", Object.entries(encodings), ENCODING_ADVICE],
  ].filter(([, rows]) => rows.length);
  const root = folder ? `Paths start inside ${folder}/, so apply an exported patch there.` : "";
  if (!sections.length) return toast(`${title}. ${root}`.trim());
  choose(title, [root && element("p", "", root), ...sections.flatMap(section)], [], {
    dismiss: "Done",
  });
}

function section([heading, rows, advice]) {
  const item = ([path, note]) =>
    element("li", "", element("code", "", path), element("small", "", note));
  const more =
    rows.length > MOST_LISTED && element("li", "", `and ${whole(rows.length - MOST_LISTED)} more`);
  const list = element("ul", "report", ...rows.slice(0, MOST_LISTED).map(item), more);
  return [element("h3", "", heading), advice && element("p", "note", advice), list];
}
