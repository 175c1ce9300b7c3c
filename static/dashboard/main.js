// Wakes whichever parts this page has.

import { offerPresets, watchCalculator } from "./calculator.js";
import { watchFilters } from "./filters.js";
import { localiseTimes } from "./format.js";
import { watchLive } from "./live.js";
import { drawPlot } from "./plots.js";
import { refreshWhileRunning } from "./refresh.js";

const parts = {
  ".filters": watchFilters,
  ".plot:has(canvas)": drawPlot,
  "#throughput": watchLive,
  ".calculator": watchCalculator,
  "[data-presets]": offerPresets,
  "[data-refresh]": refreshWhileRunning,
};

// Back can bring a page with its forms as they were left, and its figures as they were sent.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) document.querySelectorAll(".dash form").forEach((form) => form.reset());
});

localiseTimes(document);
for (const [selector, wake] of Object.entries(parts)) {
  document.querySelectorAll(selector).forEach((element) => wake(element));
}
