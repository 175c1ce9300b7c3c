// The keys that work anywhere on the page. templates/playground/keys.html lists them for people.

const IS_MAC = /Mac|iPhone|iPad/.test(navigator.platform);

/** Each key is spelled like "Mod+Shift+Enter", where Mod is Command on a Mac, and else Control. */
export function bindShortcuts(actions) {
  const listener = (event) => {
    if (document.querySelector("dialog[open]") || event.altKey || !event.key) return;
    const mod = IS_MAC ? event.metaKey : event.ctrlKey;
    const key = event.key.length === 1 ? event.key.toUpperCase() : event.key;
    const action = actions[`${mod ? "Mod+" : ""}${event.shiftKey ? "Shift+" : ""}${key}`];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation(); // Ace has uses of its own for some of these
    action();
  };
  addEventListener("keydown", listener, { capture: true });
  if (!IS_MAC) return;
  for (const key of document.querySelectorAll("kbd")) {
    key.textContent = key.textContent.replace("Ctrl", "⌘").replace("Alt", "⌥");
  }
}
