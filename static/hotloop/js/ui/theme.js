// Light or dark: the system's choice, until the visitor makes one.

import { byId } from "./dom.js";
import { recall, remember } from "./storage.js";

const systemDark = matchMedia("(prefers-color-scheme: dark)");
let chosen = recall("theme");

const isDark = () => (chosen ? chosen === "dark" : systemDark.matches);

function show() {
  if (chosen) document.documentElement.dataset.theme = chosen;
  const toggle = byId("theme");
  toggle.title = toggle.ariaLabel = isDark() ? "Light theme" : "Dark theme";
}

byId("theme").addEventListener("click", () => {
  chosen = isDark() ? "light" : "dark";
  remember("theme", chosen);
  show();
});
systemDark.addEventListener("change", show);
show();
