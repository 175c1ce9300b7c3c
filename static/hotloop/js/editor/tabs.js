// The tabs of the open files.

import { byId, element, icon } from "../ui/dom.js";
import { baseName } from "../ui/format.js";
import { steerWithArrows } from "../ui/layout.js";

const MIDDLE_BUTTON = 1;

export function setUpTabs(workspace, editor) {
  const list = byId("tabs");

  function tab(file, isTwin) {
    const isFront = file.id === editor.file?.id;
    const close = element("span", { className: "close", title: "Close (Delete)" }, icon("close"));
    const options = { role: "tab", title: file.path, ariaSelected: isFront };
    const node = element("div", options, isTwin ? file.path : baseName(file.path), close);
    node.tabIndex = isFront ? 0 : -1;
    close.ariaHidden = true;
    node.onclick = (event) => {
      if (close.contains(event.target)) editor.close(file.id);
      else editor.open(file, { focus: event.isTrusted }); // the arrow keys stay in the list
    };
    node.addEventListener(
      "auxclick",
      ({ button }) => button === MIDDLE_BUTTON && editor.close(file.id),
    );
    node.onkeydown = async ({ key }) => {
      if (key === "Enter") setTimeout(() => editor.focus());
      if (key !== "Delete") return;
      await editor.close(file.id);
      list.querySelector("[aria-selected=true]")?.focus();
    };
    return node;
  }

  editor.on("open", () => {
    const hadFocus = list.contains(document.activeElement);
    const files = editor.openIds.map((id) => workspace.files.get(id)).filter(Boolean);
    const names = Map.groupBy(files, (file) => baseName(file.path));
    list.replaceChildren(...files.map((one) => tab(one, names.get(baseName(one.path)).length > 1)));
    const front = list.querySelector("[aria-selected=true]");
    if (front) list.scrollLeft = front.offsetLeft + front.offsetWidth - list.clientWidth;
    if (hadFocus) front?.focus();
  });
  steerWithArrows(list);
}
