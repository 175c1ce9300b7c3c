// The recent rates. It moves only while tokens flow, so a pause doesn't wipe it.

import { byId, setText } from "../ui/dom.js";
import { figure } from "../ui/format.js";

const FEWEST_SLOTS = 12; // so that a short first reply already has a shape
const MOST_SLOTS = 150;
const [WIDTH, HEIGHT] = [300, 100]; // the viewBox

export class Curve {
  #rates = [];

  add(rate) {
    this.#rates.push(rate);
    if (this.#rates.length > MOST_SLOTS) this.#rates.shift();
  }

  draw() {
    if (!this.#rates.length) return;
    const rates = this.#rates.length === 1 ? [this.#rates[0], this.#rates[0]] : this.#rates;
    const peak = Math.max(...rates);
    const step = WIDTH / (Math.max(rates.length, FEWEST_SLOTS) - 1);
    const left = WIDTH - step * (rates.length - 1);
    const points = rates.map((rate, at) => {
      const y = HEIGHT * (1 - (0.72 * rate) / (peak || 1));
      return `${(left + at * step).toFixed(1)},${y.toFixed(1)}`;
    });
    const line = `M${points.join("L")}`;
    byId("curve-line").setAttribute("d", line);
    byId("curve-area").setAttribute("d", `${line}V${HEIGHT}H${left}Z`);
    setText(byId("curve-peak"), `peak ${figure(peak)}`);
  }
}
