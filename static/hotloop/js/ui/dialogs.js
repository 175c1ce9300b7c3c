// Modal questions, built on <dialog>, which holds the focus and gives it back.

import { button, element } from "./dom.js";
import { oneAtATime } from "./once.js";

/** Resolves to the value of the chosen answer, or to null. An answer is [label, value, class]. */
export function choose(title, content, answers, { dismiss = "Cancel", wide = false } = {}) {
  return new Promise((resolve) => {
    let chosen = null;
    const buttons = answers.map(([label, value, className]) =>
      button(label, () => ((chosen = value), dialog.close()), className),
    );
    const dialog = open(title, element("div", "dialog-body", ...content), dismiss, buttons);
    dialog.classList.toggle("wide", wide);
    dialog.addEventListener("close", () => resolve(chosen));
  });
}

export function confirmDeletion(title, text) {
  return choose(title, [element("p", "", text)], [["Delete", true, "danger"]]);
}

/** Asks for a name and gives it to `use`. A refusal is shown in place, with the name kept. */
export function askName({ title, label, value = "", selected = [0, value.length], action, use }) {
  const input = element("input", { value, required: true, spellcheck: false, autofocus: true });
  const problem = element("p", { className: "problem", role: "alert" });
  const form = element("form", "dialog-body", element("label", "", label, input), problem);
  const dialog = open(title, form, "Cancel", [
    button(action, () => form.requestSubmit(), "primary"),
  ]);
  input.setSelectionRange(...selected);
  return new Promise((resolve) => {
    let result = null;
    dialog.addEventListener("close", () => resolve(result));
    const submit = oneAtATime(async () => {
      try {
        result = await use(input.value.trim());
        dialog.close();
      } catch (error) {
        if (error.name !== "Refusal") throw error;
        problem.textContent = error.message;
      }
    });
    form.onsubmit = (event) => (event.preventDefault(), submit());
  });
}

function open(title, body, dismiss, buttons) {
  const actions = element(
    "div",
    "actions",
    button(dismiss, () => dialog.close()),
    ...buttons,
  );
  const dialog = element("dialog", { ariaLabel: title }, element("h2", "", title), body, actions);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
