// What is asked for twice in haste happens once.

const CONTROLS = "button, [role=treeitem], [role=tab]";

/**
 * The rest of a double-click on a control is dropped, and so is an Enter that is held down on one.
 * They would reach whatever took the control's place, such as Stop or a dialog.
 */
export function dropRepeats() {
  let beganOnControl = false;
  const drop = (event) => (event.preventDefault(), event.stopImmediatePropagation());
  const listen = (name, listener) => addEventListener(name, listener, { capture: true });
  listen("mousedown", ({ detail, target }) => {
    if (detail === 1) beganOnControl = Boolean(target.closest?.(CONTROLS));
  });
  for (const name of ["mousedown", "click", "dblclick"]) {
    listen(name, (event) => event.detail > 1 && beganOnControl && drop(event));
  }
  listen("keydown", (event) => {
    if (event.repeat && event.key === "Enter" && event.target.closest?.(CONTROLS)) drop(event);
  });
}

/** Wraps an action so that calls do nothing while an earlier one is under way. */
export function oneAtATime(action) {
  let isBusy = false;
  return async (...values) => {
    if (isBusy) return;
    isBusy = true;
    try {
      return await action(...values);
    } finally {
      isBusy = false;
    }
  };
}
