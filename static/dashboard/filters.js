// A menu applies as soon as it changes. Times are typed in the browser's zone, and sent in UTC.

export function watchFilters(form) {
  const typed = [...form.querySelectorAll("[data-for]")];
  for (const input of typed) {
    const moment = new Date(form.elements[input.dataset.for].value);
    const local = new Date(moment - moment.getTimezoneOffset() * 60_000);
    input.defaultValue = local.toISOString().slice(0, 19);
  }
  if (typed.length) requireOrder(form, ...typed);
  form.addEventListener("change", ({ target }) => target.matches("select") && form.requestSubmit());
  form.addEventListener("formdata", ({ formData }) => {
    for (const { value, defaultValue, dataset } of typed) {
      const isEdited = value && +new Date(value) !== +new Date(defaultValue);
      if (isEdited) formData.set(dataset.for, new Date(value).toISOString());
    }
    const unwanted = formData.get("period") ? ["from", "to"] : [];
    for (const [name, value] of [...formData]) {
      if (!value || unwanted.includes(name)) formData.delete(name);
    }
  });
}

/** The browser shows this message beside To, and sends nothing until it is put right. */
function requireOrder(form, from, to) {
  form.addEventListener("input", () => {
    const isBackwards = !form.elements.period.value && new Date(from.value) > new Date(to.value);
    to.setCustomValidity(isBackwards ? "To is before From. A period must begin before it ends." : "");
  });
  form.addEventListener("reset", () => to.setCustomValidity(""));
}

export function zoomTo(start, end) {
  const query = new URLSearchParams(location.search);
  query.delete("period");
  query.set("from", new Date(start).toISOString());
  query.set("to", new Date(end).toISOString());
  location.search = query;
}
