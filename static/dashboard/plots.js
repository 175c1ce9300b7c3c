// Draws a plot from playground/telemetry/dashboard/plots.py with django-unfold's Chart.js.

import { zoomTo } from "./filters.js";
import { show, showTime } from "./format.js";
import { axis, tone } from "./theme.js";

const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 3.6e6, 8.64e7];
const TICK_STEPS = [
  ...[1, 5, 15, 30].flatMap((n) => [n * SECOND, n * MINUTE]),
  ...[2 * MINUTE, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR],
  ...[1, 2, 7, 14, 30, 90, 365].map((n) => n * DAY),
].sort((a, b) => a - b);
const MOST_TICKS = 5;
const LEAST_DRAG = 8; // pixels

export function drawPlot(figure) {
  const plot = JSON.parse(figure.querySelector("script").textContent);
  const timed = plot.axis === "time";
  const chart = new Chart(figure.querySelector("canvas"), {
    type: plot.bars ? "bar" : "line",
    data: { datasets: plot.series.map((series) => dataset(plot, series)) },
    options: {
      interaction: { mode: "index", intersect: false },
      scales: {
        x: axis({ stacked: plot.bars, offset: false, ...(timed ? timeAxis(plot) : tokenAxis()) }),
        y: axis({
          stacked: plot.bars,
          beginAtZero: true,
          suggestedMax: plot.unit === "share" ? 1 : undefined,
          ticks: {
            maxTicksLimit: 6,
            precision: plot.bars ? 0 : undefined,
            callback: (value) => show(value, plot.unit),
          },
        }),
      },
      plugins: { legend: { display: false }, tooltip: tooltip(plot) },
    },
  });
  figure.append(legend(chart, plot));
  if (timed) zoomOnDrag(chart);
}

function dataset(plot, series) {
  const limit = series.tone === "limit";
  const alone = (i) => series.values[i - 1] == null && series.values[i + 1] == null;
  return {
    label: series.label,
    data: plot.x.map((x, i) => ({ x, y: series.values[i] })),
    borderColor: tone(series.tone),
    backgroundColor: tone(series.tone),
    borderWidth: plot.bars ? 0 : series.tone === "main" ? 2 : 1.25,
    borderDash: limit ? [5, 4] : [],
    // No line crosses a stretch without requests, so a point between two needs a dot.
    pointRadius: ({ dataIndex }) => (alone(dataIndex) || (plot.axis !== "time" && !limit) ? 2 : 0),
    pointHoverRadius: 3,
    categoryPercentage: 1,
    barPercentage: 0.85,
  };
}

function timeAxis(plot) {
  const [min, max] = [plot.x[0] - plot.step / 2, plot.x.at(-1) + plot.step / 2];
  const step = TICK_STEPS.find((size) => (max - min) / size <= MOST_TICKS) ?? max - min;
  const zone = new Date(min).getTimezoneOffset() * MINUTE;
  const ticks = [];
  for (let at = Math.ceil((min - zone) / step) * step + zone; at <= max; at += step) ticks.push(at);
  const parts = { date: step >= 12 * HOUR, clock: step < DAY, seconds: step < MINUTE };
  return {
    type: "linear",
    min,
    max,
    grid: { display: false, offset: false },
    afterBuildTicks: (scale) => (scale.ticks = ticks.map((value) => ({ value }))),
    ticks: { callback: (value) => showTime(value, parts) },
  };
}

function tokenAxis() {
  const powers = Array.from({ length: 24 }, (_, power) => 2 ** power);
  return {
    type: "logarithmic",
    afterDataLimits(scale) {
      scale.min = 2 ** Math.floor(Math.log2(scale.min));
      scale.max = Math.max(2 ** Math.ceil(Math.log2(scale.max)), 2 * scale.min);
    },
    afterBuildTicks(scale) {
      scale.ticks = powers.filter((n) => n >= scale.min && n <= scale.max).map((value) => ({ value }));
    },
    ticks: { callback: (value) => (value >= 1024 ? `${value / 1024}k` : value) },
  };
}

function tooltip(plot) {
  return {
    filter: ({ raw }) => raw.y !== null,
    callbacks: {
      title: ([item]) => {
        if (!item) return "";
        if (plot.axis !== "time") return `${show(Math.round(item.raw.x))} tokens`;
        const [start, end] = [item.raw.x - plot.step / 2, item.raw.x + plot.step / 2];
        return `${showTime(start)} to ${showTime(end, { date: plot.step >= DAY })}`;
      },
      label: ({ dataset: { label }, raw }) => ` ${label}: ${show(raw.y, plot.unit)}`,
      footer: ([item]) => {
        const count = plot.counts[item?.dataIndex];
        return count ? `${show(count)} request${count === 1 ? "" : "s"}` : "";
      },
    },
  };
}

function legend(chart, plot) {
  const keys = document.createElement("div");
  keys.className = "legend keys";
  plot.series.forEach((series, index) => {
    const key = keys.appendChild(document.createElement("button"));
    const swatch = document.createElement("i");
    swatch.style.background = `var(--tone-${series.tone})`;
    key.append(swatch, series.label);
    key.ariaPressed = "true";
    key.addEventListener("click", () => {
      const shown = !chart.isDatasetVisible(index);
      key.ariaPressed = String(shown);
      chart.setDatasetVisibility(index, shown);
      chart.update();
    });
  });
  return keys;
}

function zoomOnDrag({ canvas, scales }) {
  const band = canvas.parentElement.appendChild(document.createElement("div"));
  band.className = "band";
  let from = null;
  const span = ({ offsetX }) => [Math.min(from, offsetX), Math.max(from, offsetX)];
  const letGo = () => ([from, band.style.width] = [null, 0]);
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    from = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (from === null) return;
    const [left, right] = span(event);
    Object.assign(band.style, { left: `${left}px`, width: `${right - left}px` });
  });
  canvas.addEventListener("pointerup", (event) => {
    const [left, right] = span(event);
    if (from !== null && right - left >= LEAST_DRAG) {
      zoomTo(scales.x.getValueForPixel(left), scales.x.getValueForPixel(right));
    }
    letGo();
  });
  canvas.addEventListener("pointercancel", letGo);
}
