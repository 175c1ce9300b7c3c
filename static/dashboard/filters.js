// A menu applies as soon as it changes. Times are typed in the browser's zone, and sent in UTC.

export function watchFilters(form) {
  for (const input of form.querySelectorAll("[data-for]")) {
    const sent = form.elements[input.dataset.for];
    const moment = new Date(sent.value);
    input.value = new Date(moment - moment.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
    input.addEventListener("change", () => {
      if (input.value) sent.value = new Date(input.value).toISOString();
    });
  }
  form.addEventListener("change", ({ target }) => target.matches("select") && form.requestSubmit());
  form.addEventListener("formdata", ({ formData }) => {
    const unwanted = formData.get("period") ? ["from", "to"] : [];
    for (const [name, value] of [...formData]) {
      if (!value || unwanted.includes(name)) formData.delete(name);
    }
  });
}

export function zoomTo(start, end) {
  const query = new URLSearchParams(location.search);
  query.delete("period");
  query.set("from", new Date(start).toISOString());
  query.set("to", new Date(end).toISOString());
  location.search = query;
}
