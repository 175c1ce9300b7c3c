// Downloads the workspace as a zip, or its changes as a patch.

import { request } from "../server/http.js";
import { byId, element } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { reporting, toast } from "../ui/toasts.js";

const DOWNLOAD_MS = 60_000; // for the browser to take the file, before its memory is freed

export function setUpExporting(workspace) {
  async function download(kind) {
    byId("transfer").hidePopover();
    await workspace.flush();
    const response = await request("GET", workspace.route(kind));
    const content = await response.blob();
    if (!content.size) return toast("Nothing has changed since this workspace was made.");
    const href = URL.createObjectURL(content);
    element("a", { href, download: `${workspace.name}.${kind}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
    const leftOut = Number(response.headers.get("Hotloop-Left-Out"));
    if (!leftOut) return;
    const files = count(leftOut, "binary or empty file");
    toast(`The patch leaves out ${files}, named at its top. The zip has everything.`, "problem");
  }

  for (const kind of ["zip", "patch"])
    byId(`export-${kind}`).onclick = reporting(() => download(kind));
}
