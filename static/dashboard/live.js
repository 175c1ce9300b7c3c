// Keeps the live view fresh from its socket, and says so when it is not.

import { localiseTimes, show } from "./format.js";
import { axis, tone } from "./theme.js";

const SIGNED_OUT = 4403;
const RETRY_MS = 2000;
const STALE_MS = 5000;

export function watchLive(canvas) {
  const chart = throughputChart(canvas);
  const shown = {};
  let staleness;

  function draw(tokens) {
    chart.data.labels = tokens.map((_, second) => tokens.length - second);
    chart.data.datasets[0].data = tokens;
    chart.update();
  }

  function receive({ data }) {
    const { sections, tokens } = JSON.parse(data);
    for (const [id, html] of Object.entries(sections)) {
      if (shown[id] === html) continue; // which keeps a selection, and the focus
      const section = document.getElementById(id);
      const scrolled = section.querySelector(".scroll")?.scrollLeft;
      section.innerHTML = shown[id] = html;
      section.querySelector(".scroll")?.scrollTo(scrolled ?? 0, 0);
      localiseTimes(section);
    }
    draw(tokens);
    say("live", "Live");
    clearTimeout(staleness);
    staleness = setTimeout(say, STALE_MS, "stale", "No news from the server");
  }

  function connect() {
    const socket = new WebSocket(`${location.origin.replace("http", "ws")}/ws/admin/live/`);
    socket.addEventListener("message", receive);
    socket.addEventListener("close", ({ code }) => {
      if (code === SIGNED_OUT) return location.reload();
      clearTimeout(staleness);
      say("stale", "Disconnected. Trying again");
      setTimeout(connect, RETRY_MS);
    });
  }

  draw(JSON.parse(document.getElementById("tokens").textContent));
  connect();
}

function say(state, text) {
  const status = document.getElementById("connection");
  document.body.dataset.connection = state;
  if (status.textContent !== text) status.textContent = text;
}

function throughputChart(canvas) {
  const ago = (seconds) => `${seconds} s ago`;
  return new Chart(canvas, {
    type: "bar",
    data: { datasets: [{ label: "Tokens", backgroundColor: tone("main"), categoryPercentage: 1 }] },
    options: {
      interaction: { mode: "index", intersect: false },
      scales: {
        x: axis({
          grid: { display: false },
          ticks: {
            autoSkip: false,
            align: "start",
            callback(index) {
              const seconds = this.getLabelForValue(index);
              return seconds % 30 ? null : ago(seconds);
            },
          },
        }),
        y: axis({ suggestedMax: 10, ticks: { maxTicksLimit: 4, callback: (value) => show(value) } }),
      },
      plugins: {
        legend: { display: false },
        tooltip: { callbacks: { title: ([item]) => ago(item.label) } },
      },
    },
  });
}
