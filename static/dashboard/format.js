// Figures as playground/telemetry/analysis/units.py writes them, and times in the browser's zone.

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DATE = { month: "short", day: "numeric" };
const DURATIONS = [[7.2e6, 3.6e6, "h"], [1.2e5, 6e4, "min"], [1000, 1000, "s"], [0, 1, "ms"]];

export function show(value, unit) {
  if (unit === "share") return `${show(value * 100)}%`;
  if (unit === "ms") {
    const [, size, name] = DURATIONS.find(([least]) => value >= least);
    return `${show(value / size)} ${name}`;
  }
  const maximumFractionDigits = value >= 100 ? 0 : value >= 10 ? 1 : 2;
  return value.toLocaleString("en-US", { maximumFractionDigits });
}

export function showTime(moment, { date = true, clock = true, seconds = true } = {}) {
  const parts = { ...(date && DATE), ...(clock && CLOCK), ...(seconds && { second: "2-digit" }) };
  return new Date(moment).toLocaleString(undefined, parts);
}

export function localiseTimes(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = showTime(time.dateTime);
}
