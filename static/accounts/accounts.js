// The account pages take the playground's theme, and can copy a new key or link.

import { recall } from "../hotloop/js/ui/storage.js";
import "./resending.js";

const theme = recall("theme");
if (theme) document.documentElement.dataset.theme = theme;

document.getElementById("copy")?.addEventListener("click", async ({ currentTarget: button }) => {
  const secret = document.getElementById("secret");
  secret.select();
  try {
    await navigator.clipboard.writeText(secret.value);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Press Ctrl+C"; // a page on plain HTTP has no clipboard
  }
});
