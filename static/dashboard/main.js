// Wakes whichever parts this page has.

import { offerPresets } from "./calculator.js";
import { watchFilters } from "./filters.js";
import { localiseTimes } from "./format.js";
import { watchLive } from "./live.js";
import { drawPlot } from "./plots.js";
import { refreshWhileRunning } from "./refresh.js";

const parts = {
  ".filters": watchFilters,
  ".plot:has(canvas)": drawPlot,
  "#pulse": watchLive,
  "[data-presets]": offerPresets,
  "[data-refresh]": refreshWhileRunning,
};

localiseTimes(document);
for (const [selector, wake] of Object.entries(parts)) {
  document.querySelectorAll(selector).forEach((element) => wake(element));
}
