// The sampling settings. An empty field leaves the choice to the server.

import { byId, setText } from "../ui/dom.js";
import { recall, remember } from "../ui/storage.js";

export class Sampling {
  /** Fields for a frame of /ws/v1/. */
  values = {};
  #form = byId("sampling-form");
  #fields = [...this.#form.querySelectorAll("input[type=number]")];

  constructor() {
    const kept = recall("sampling") ?? {};
    for (const field of this.#fields) field.value = kept[field.name] ?? "";
    this.#form.addEventListener("input", () => this.#read());
    this.#form.addEventListener("reset", () => setTimeout(() => this.#read()));
    this.#form.addEventListener("submit", (event) => event.preventDefault());
    this.#read();
  }

  #read() {
    const chosen = this.#fields.filter((field) => field.value && field.validity.valid);
    this.values = Object.fromEntries(chosen.map((field) => [field.name, field.valueAsNumber]));
    remember("sampling", this.values);
    const summary = chosen.map((field) => `${field.dataset.short} ${field.valueAsNumber}`);
    setText(byId("sampling-summary"), summary.join(", ") || "Auto");
    const wrong = this.#fields.find((field) => !field.validity.valid);
    const name = wrong?.labels[0].textContent;
    setText(
      byId("sampling-problem"),
      wrong ? `${name} is not used. ${wrong.validationMessage}` : "",
    );
  }
}
