// Shows the encoding of the file in front, and reopens the file in another.

import { call } from "../server/http.js";
import { choose } from "../ui/dialogs.js";
import { byId, element, setText } from "../ui/dom.js";
import { reporting, toast } from "../ui/toasts.js";

const ADVICE = "Choose the one in which the text reads right. The file's bytes don't change.";

export function setUpEncoding(workspace, editor) {
  function show() {
    const name = (editor.buffer?.file ?? editor.file)?.encoding.toUpperCase() ?? "";
    byId("encoding").hidden = !name;
    setText(byId("encoding"), name);
  }

  async function reopen() {
    const { id, path, encoding: current } = editor.buffer?.file ?? editor.file;
    const route = workspace.route(`files/${id}/encoding`);
    await editor.buffer?.sync(); // it may stay unsaved, as a wrong encoding can be the reason
    const { encodings } = await call("GET", route);
    if (!encodings.length) return toast(`${path} is binary: it is not text in any encoding.`);
    const options = encodings.map((one) =>
      option(one, one.name === (current || encodings[0].name)),
    );
    const list = element("div", { className: "encodings", role: "radiogroup" }, ...options);
    list.ariaLabel = "Encodings";
    const content = [element("p", "", ADVICE), list];
    const answers = [["Reopen", true, "primary"]];
    if (!(await choose(`Reopen ${path} in another encoding`, content, answers))) return;
    const encoding = list.querySelector(":checked").value;
    workspace.changedTo(await call("PUT", route, { encoding }));
    await editor.open(workspace.files.get(id));
  }

  byId("encoding").onclick = byId("open-as-text").onclick = reporting(reopen);
  workspace.on("state", show);
  editor.on("open", show);
}

function option({ name, label, sample }, checked) {
  const radio = { type: "radio", name: "encoding", value: name, checked, autofocus: checked };
  const title = element("span", "", element("b", "", name.toUpperCase()), ` ${label}`);
  return element("label", "", element("input", radio), title, element("code", "", sample));
}
