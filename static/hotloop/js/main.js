// Puts the page together.

import { AgentPanel } from "./agent/panel.js";
import { Chat } from "./chat/chat.js";
import { Console } from "./console/console.js";
import { Editor } from "./editor/editor.js";
import { setUpEncoding } from "./editor/encoding.js";
import { Ghost } from "./editor/ghost.js";
import { InlineEdit } from "./editor/inline_edit.js";
import { showSaving } from "./editor/saving.js";
import { setUpTabs } from "./editor/tabs.js";
import { Model } from "./server/model.js";
import { Socket } from "./server/socket.js";
import { Status } from "./server/status.js";
import { SpeedPanel } from "./speed/panel.js";
import { Sampling } from "./speed/sampling.js";
import { byId, setText } from "./ui/dom.js";
import { setUpLayout, showPane } from "./ui/layout.js";
import { dropRepeats } from "./ui/once.js";
import { bindShortcuts } from "./ui/shortcuts.js";
import { recall } from "./ui/storage.js";
import { reporting } from "./ui/toasts.js";
import { setUpExporting } from "./workspace/exporting.js";
import { setUpFileActions } from "./workspace/file_actions.js";
import { setUpFinder } from "./workspace/finder.js";
import { setUpImporting } from "./workspace/importing.js";
import { findWorkspace, setUpSwitcher } from "./workspace/switcher.js";
import { Tree } from "./workspace/tree.js";

const RETRY_MS = 2000;

async function waitForWorkspace() {
  for (;;) {
    try {
      return await findWorkspace();
    } catch (error) {
      if (error.name !== "Refusal") throw error;
      setText(byId("opening"), error.message);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

dropRepeats();
setUpLayout();
const socket = new Socket();
const status = new Status(socket);
const speed = new SpeedPanel(status);
const model = new Model(socket, speed, new Sampling());

const workspace = await waitForWorkspace();
status.watch(workspace);
const isNew = !recall(`${workspace.id}.tabs`);
const editor = new Editor(workspace);
const inlineEdit = new InlineEdit(editor, model);
const chat = new Chat(editor, { workspace, model, status });
const programs = new Console({ workspace, editor, status, onFix: (task) => agent.ask(task) });
const onFilesChanged = () => programs.runTestsIfFree();
const agent = new AgentPanel({ workspace, editor, socket, status, speed, onFilesChanged });
new Ghost(editor, { workspace, model, status });
setUpTabs(workspace, editor);
showSaving(workspace);
setUpEncoding(workspace, editor);
setUpFileActions(workspace, editor, new Tree(workspace, editor));
setUpSwitcher(workspace);
setUpExporting(workspace);

const showKeys = (byId("show-keys").onclick = () => byId("keys").showModal());
bindShortcuts({
  "Mod+K": () => inlineEdit.open(),
  "Mod+L": () => chat.focus(),
  "Mod+I": () => agent.focus(),
  "Mod+P": setUpFinder(workspace, editor),
  "Mod+E": () => editor.focus(),
  "Mod+Shift+E": () => (showPane("files"), byId("tree").querySelector("[tabindex='0']")?.focus()),
  "Mod+S": reporting(() => workspace.flush()),
  "Mod+Enter": () => inlineEdit.acceptIfReady() || programs.runFile(),
  "Mod+Shift+Enter": () => programs.runTests(),
  F1: showKeys,
});

await Promise.all([editor.restore(), agent.catchUp()]);
await workspace.recoverDrafts();
byId("opening").remove();
byId("panes").inert = false;
setUpImporting(workspace, editor);
if (isNew && workspace.example) programs.runTests(); // so that a visitor sees what fails
