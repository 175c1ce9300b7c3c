// What the browser keeps between visits. Where storage is off or full, the page works without it.

export function recall(name) {
  try {
    return localStorage.getItem(`hotloop.${name}`);
  } catch {
    return null;
  }
}

/** Returns whether the value was kept. */
export function remember(name, value) {
  try {
    localStorage.setItem(`hotloop.${name}`, value);
    return true;
  } catch {
    return false;
  }
}
