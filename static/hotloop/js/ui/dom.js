// Builds elements. Strings only ever become text nodes, so nothing that is shown can be markup.

export const byId = (id) => document.getElementById(id);

/** `options` is a class name, or properties. Children that are false, null or "" are left out. */
export function element(tag, options = "", ...children) {
  const node = document.createElement(tag);
  if (typeof options !== "string") Object.assign(node, options);
  else if (options) node.className = options;
  node.append(...children.filter(Boolean));
  return node;
}

export function button(label, onclick, className = "") {
  return element("button", { type: "button", className, onclick }, label);
}

/** One of the symbols in templates/playground/icons.html. */
export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  use.setAttribute("href", `#icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  svg.append(use);
  return svg;
}

/** Writing the same text again would cost a layout, and make a screen reader say it again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Shows one of two buttons in the other's place, and hands the focus over. */
export function swap(shown, hidden) {
  const hadFocus = document.activeElement === hidden;
  shown.hidden = false;
  hidden.hidden = true;
  if (hadFocus) shown.focus();
}

/** Enter submits the field's form, and Shift+Enter starts a new line. */
export function submitOnEnter(field) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    field.form.requestSubmit();
  });
}
