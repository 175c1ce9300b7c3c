// Which panes are in sight, and how large. A narrow window shows one at a time.

import { byId } from "./dom.js";
import { recall, remember } from "./storage.js";

const KEY_STEP_PIXELS = 24;
const SIDE_PANES = ["agent", "chat"];

/** `name` is "files", "code", "agent" or "chat". */
export function showPane(name) {
  document.body.dataset.pane = name;
  for (const control of byId("pane-switch").querySelectorAll("[data-pane]")) {
    control.ariaPressed = control.dataset.pane === name;
  }
  if (!SIDE_PANES.includes(name)) return;
  for (const side of SIDE_PANES) {
    byId(side).hidden = side !== name;
    byId(`${side}-tab`).ariaSelected = side === name;
    byId(`${side}-tab`).tabIndex = side === name ? 0 : -1;
  }
}

export function setUpLayout() {
  for (const control of document.querySelectorAll("button[data-pane]")) {
    control.addEventListener("click", () => showPane(control.dataset.pane));
  }
  steerWithArrows(byId("side-tabs"));
  for (const grip of document.querySelectorAll(".grip")) makeDraggable(grip);
  for (const closer of document.querySelectorAll("[data-closes]")) {
    closer.addEventListener("click", () => closer.closest("dialog").close());
  }
  showPane("code");
}

/** The arrow keys, Home and End choose among a list's tabs. */
export function steerWithArrows(list) {
  list.addEventListener("keydown", (event) => {
    const tabs = [...list.querySelectorAll("[role=tab]")];
    const at = tabs.indexOf(event.target);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: -1 }[event.key];
    if (at === -1 || to === undefined) return;
    event.preventDefault();
    const tab = tabs.at(to % tabs.length);
    tab.focus();
    tab.click();
  });
}

/** A grip sizes the pane that it controls, through the custom property of that pane's name. */
function makeDraggable(grip) {
  const name = grip.getAttribute("aria-controls");
  const isRow = grip.ariaOrientation === "horizontal";
  const direction = Number(grip.dataset.direction);
  const size = () => byId(name)[isRow ? "offsetHeight" : "offsetWidth"];
  const position = (event) => direction * (isRow ? event.clientY : event.clientX);
  const resize = (pixels) => document.body.style.setProperty(`--${name}-size`, `${pixels}px`);
  const describe = () => {
    grip.ariaValueNow = Math.round((100 * size()) / (isRow ? innerHeight : innerWidth));
  };
  const keep = () => (remember(`size.${name}`, size()), describe());

  if (recall(`size.${name}`)) resize(recall(`size.${name}`));
  describe();
  grip.addEventListener("pointerdown", (down) => {
    const offset = size() - position(down);
    down.preventDefault();
    grip.setPointerCapture(down.pointerId);
    grip.onpointermove = (move) => resize(offset + position(move));
  });
  grip.addEventListener("lostpointercapture", () => ((grip.onpointermove = null), keep()));
  grip.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    if (!step) return;
    resize(size() + step * direction * KEY_STEP_PIXELS);
    keep();
  });
}
