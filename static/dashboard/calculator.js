// Fills the calculator in from a known model or card, and says when its figures are out of date.

export function watchCalculator(form) {
  const asked = () => String(new URLSearchParams(new FormData(form)));
  const answered = document.getElementById("precisions") && asked();
  const compare = () => (document.getElementById("outdated").hidden = !answered || asked() === answered);
  for (const type of ["input", "change"]) form.addEventListener(type, compare);
  addEventListener("pageshow", compare);
}

export function offerPresets(menu) {
  const presets = JSON.parse(document.getElementById("presets").textContent)[menu.dataset.presets];
  const fields = menu.form.elements;
  const matches = (name) =>
    Object.entries(presets[name]).every(([field, value]) => fields[field].value === String(value));
  const showMatch = () => (menu.value = Object.keys(presets).find(matches) ?? "");

  for (const name of Object.keys(presets)) menu.add(new Option(name, name));
  showMatch();
  addEventListener("pageshow", showMatch);
  menu.form.addEventListener("input", ({ target }) => target.matches("input") && showMatch());
  menu.addEventListener("change", () => {
    for (const [field, value] of Object.entries(presets[menu.value] ?? {})) fields[field].value = value;
    if (menu.value && menu.form.checkValidity()) menu.form.requestSubmit();
  });
}
