// Fetches a part of the page again, for as long as the server marks it `data-refresh`.

import { localiseTimes } from "./format.js";

const INTERVAL_MS = 1000;

export async function refreshWhileRunning(part) {
  while (part.hasAttribute("data-refresh")) {
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
    const response = await fetch(location.href).catch(() => null);
    if (!response?.ok) continue;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById(part.id);
    if (!fresh) return location.reload(); // signed out
    localiseTimes(fresh);
    part.replaceWith(fresh);
    part = fresh;
  }
}
