// What the browser keeps between visits. Where storage is off or full, the page works without it.

const PREFIX = "hotloop.";

function attempt(use, otherwise) {
  try {
    return use(localStorage);
  } catch {
    return otherwise;
  }
}

export const recall = (name) => attempt((store) => JSON.parse(store.getItem(PREFIX + name)), null);

/** Returns whether the value was kept. */
export const remember = (name, value) =>
  attempt((store) => (store.setItem(PREFIX + name, JSON.stringify(value)), true), false);

export const forget = (name) => attempt((store) => store.removeItem(PREFIX + name));

export const namesUnder = (start) =>
  attempt(Object.keys, [])
    .filter((key) => key.startsWith(PREFIX + start))
    .map((key) => key.slice(PREFIX.length));

/** Returns what this tab's last page was given under this name, or else `initial`. */
export function keepOverReload(name, initial) {
  // It is stored only between pages, since a duplicated tab gets a copy of what is stored.
  const value = attempt(() => sessionStorage.getItem(PREFIX + name), null) ?? initial;
  attempt(() => sessionStorage.removeItem(PREFIX + name));
  addEventListener("pagehide", () => attempt(() => sessionStorage.setItem(PREFIX + name, value)));
  return value;
}

/** Keeps what is typed in a field across reloads. Returns a function that sets the field. */
export function keepField(field, name, initial = "") {
  field.value = recall(name) ?? initial;
  field.addEventListener("input", () => remember(name, field.value));
  return (value) => remember(name, (field.value = value));
}
