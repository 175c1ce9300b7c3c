// Gives charts the style sheet's colours, and draws them again when the theme changes.

const root = document.documentElement;

// A function, which Chart.js calls at each update.
export const tone = (name) => () => getComputedStyle(root).getPropertyValue(`--tone-${name}`);

export const axis = (options) => ({
  grid: { color: tone("line"), drawTicks: false },
  border: { display: false },
  ...options,
  ticks: { color: tone("text"), padding: 6, maxRotation: 0, ...options.ticks },
});

Chart.defaults.font.family = "Inter, sans-serif";
Chart.defaults.font.size = 11;
Chart.defaults.animation = false;
Chart.defaults.maintainAspectRatio = false;

const redraw = () => Object.values(Chart.instances).forEach((chart) => chart.update());
new MutationObserver(redraw).observe(root, { attributeFilter: ["class"] });
document.fonts.addEventListener("loadingdone", redraw);
