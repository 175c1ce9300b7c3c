// Passing notices. One about a problem stays until it is dismissed.

import { button, byId, element, icon } from "./dom.js";

const SHOWN_MS = 6000;
const MOST = 4;

export function toast(message, kind = "") {
  const shelf = byId("toasts");
  for (const other of shelf.children) if (other.textContent === message) other.remove();
  const dismiss = button(icon("close"), () => note.remove(), "icon");
  dismiss.ariaLabel = "Dismiss";
  const note = element("div", `toast ${kind}`, element("span", "", message), dismiss);
  shelf.append(note);
  if (shelf.childElementCount > MOST) shelf.firstElementChild.remove();
  if (kind !== "problem") setTimeout(() => note.remove(), SHOWN_MS);
}

/** Wraps what a control does, so that the server's refusal is shown. Other errors are faults. */
export function reporting(action) {
  return async (...values) => {
    try {
      return await action(...values);
    } catch (error) {
      if (error.name !== "Refusal") throw error;
      toast(error.message, "problem");
    }
  };
}
