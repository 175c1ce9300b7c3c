// The Ace editor, on one scratch file that the browser keeps between visits.

import { EXAMPLE } from "./example.js";
import { byId } from "./page.js";
import { recall, remember } from "./storage.js";

export const FILE_NAME = byId("file-name").textContent;

const SAVE_DELAY_MS = 300;

export function createEditor() {
  ace.config.set("useStrictCSP", true); // or it would add inline styles, which the page forbids
  const editor = ace.edit(byId("editor"), {
    value: recall("scratch") ?? EXAMPLE,
    mode: "ace/mode/python",
    theme: { cssClass: "ace-hotloop" },
    newLineMode: "unix",
    showPrintMargin: false,
    showFoldWidgets: false,
    useWorker: false,
    enableKeyboardAccessibility: true, // Escape leaves the editor, which otherwise keeps Tab
    textInputAriaLabel: `Code editor, ${FILE_NAME}`,
  });
  editor.renderer.setScrollMargin(10, 10);
  editor.renderer.setPadding(12);
  editor.navigateFileEnd();
  editor.renderer.scrollCursorIntoView();
  keepSaved(editor);

  byId("reset").addEventListener("click", () => {
    editor.setValue(EXAMPLE, 1); // one undo brings the visitor's text back
    editor.focus();
  });
  return editor;
}

function keepSaved(editor) {
  let timer = 0;
  const save = () => {
    clearTimeout(timer);
    if (timer && remember("scratch", editor.getValue())) timer = 0;
  };
  editor.on("change", () => {
    clearTimeout(timer);
    timer = setTimeout(save, SAVE_DELAY_MS);
  });
  addEventListener("pagehide", save);
}
