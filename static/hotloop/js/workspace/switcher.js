// Finds the workspace to show, and lets the visitor make, choose, rename and delete workspaces.

import { call, given } from "../server/http.js";
import { askName, confirmDeletion } from "../ui/dialogs.js";
import { button, byId, element, icon, setText } from "../ui/dom.js";
import { count, moment } from "../ui/format.js";
import { oneAtATime } from "../ui/once.js";
import { forget, namesUnder, recall, remember } from "../ui/storage.js";
import { reporting, toast } from "../ui/toasts.js";
import { Workspace } from "./workspace.js";

const LEAVING_MS = 5000;
const REMEMBERED = 50; // workspaces that this browser has opened, the latest first

const addressOf = (id) => `/?workspace=${id}`;

/** The one in the address, else the last one used, else the first example. */
export async function findWorkspace() {
  const asked = new URLSearchParams(location.search).get("workspace");
  let found = await describe(asked);
  if (asked && !found)
    toast("You have no workspace at that address, so this is another.", "problem");
  const recent = [recall("workspace"), ...(recall("earlier-workspaces") ?? [])];
  found ??= await describe(recent[0]);
  found ??= await describe(await latestOwn(recent));
  found ??= await call("POST", "", { example: Object.keys(given.examples)[0] });
  remember("workspace", found.id);
  remember("earlier-workspaces", recent.filter((id) => id && id !== found.id).slice(0, REMEMBERED));
  history.replaceState(null, "", addressOf(found.id));
  return new Workspace(found);
}

/** Some of `recent` may be another's, who used this browser between a sign-out and a sign-in. */
async function latestOwn(recent) {
  const own = (await call("GET", "")).workspaces.map(({ id }) => id);
  return recent.find((id) => own.includes(id)) ?? own[0];
}

async function describe(id) {
  if (!/^[0-9a-f]{32}$/.test(id)) return null;
  return call("GET", `${id}/`).catch((error) =>
    error.code === "no_such_workspace" ? null : Promise.reject(error),
  );
}

/** Resolves only if this page stays, so that what made a workspace is busy until it has gone. */
export function goTo(id) {
  location.assign(addressOf(id));
  return new Promise((resolve) => setTimeout(resolve, LEAVING_MS));
}

export function setUpSwitcher(workspace) {
  const showName = () => {
    setText(byId("workspace-name"), workspace.name);
    document.title = `${workspace.name} · Hotloop`;
  };
  workspace.on("files", showName);
  showName();

  const list = reporting(async () => {
    const { workspaces } = await call("GET", "");
    byId("workspace-list").replaceChildren(...workspaces.map(row));
  });

  function row(one) {
    const facts = element("small", "", `${count(one.files, "file")} · ${moment(one.updated)}`);
    const link = element("a", { href: addressOf(one.id) }, element("b", "", one.name), facts);
    link.ariaCurrent = one.id === workspace.id;
    const control = (name, verb, action) => {
      const node = button(
        icon(name),
        reporting(() => action(one)),
        "icon",
      );
      return Object.assign(node, { title: verb, ariaLabel: `${verb} ${one.name}` });
    };
    return element(
      "li",
      "",
      link,
      control("pencil", "Rename", rename),
      control("bin", "Delete", remove),
    );
  }

  async function rename({ id, name }) {
    const use = (to) => call("PATCH", `${id}/`, { name: to });
    await askName({ title: "Rename workspace", label: "Name", value: name, action: "Rename", use });
    await Promise.all([workspace.refresh(), list()]);
  }

  async function remove({ id, name, files }) {
    const text = `This deletes its ${count(files, "file")}, and can't be undone.`;
    if (!(await confirmDeletion(`Delete ${name}?`, text))) return;
    await call("DELETE", `${id}/`);
    for (const kept of namesUnder(id)) forget(kept);
    if (id === workspace.id) location.replace("/");
    else await list();
  }

  byId("switch").onclick = () => (byId("workspaces").showModal(), list());
  byId("new-workspace").onclick = () => {
    const use = async (name) => goTo((await call("POST", "", { name })).id);
    askName({ title: "New workspace", label: "Name", value: "Untitled", action: "Create", use });
  };
  const openExample = oneAtATime(async (example) => goTo((await call("POST", "", { example })).id));
  for (const card of document.querySelectorAll("[data-example]")) {
    card.onclick = reporting(() => openExample(card.dataset.example));
  }
}
