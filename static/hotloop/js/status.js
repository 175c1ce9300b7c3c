// The status in the masthead, from the socket's state and from /health.

import { byId, setText } from "./page.js";

const POLL_MS = 2000;

const FACES = {
  connecting: ["Connecting", ""],
  ok: ["Ready", ""],
  loading: ["Loading the model", "Requests wait for it, up to two minutes."],
  no_worker: ["Worker down", "No inference worker is running. Hotloop's terminal says why."],
  unavailable: ["Redis down", "Nothing can be generated until Redis is back."],
  offline: ["Reconnecting", "The server isn't answering. Is Hotloop still running?"],
};

export function watchStatus(socket, speed) {
  let timer;

  async function refresh() {
    clearTimeout(timer);
    if (document.hidden) return;
    const health = socket.state === "open" ? await askHealth() : null;
    show(socket.state === "open" ? (health?.status ?? "offline") : socket.state);
    const worker = health?.workers?.find(({ state }) => state === "ready");
    if (worker) speed.showWorker(worker);
    clearTimeout(timer);
    timer = setTimeout(refresh, POLL_MS);
  }

  socket.addEventListener("change", refresh);
  document.addEventListener("visibilitychange", refresh);
}

async function askHealth() {
  try {
    return await (await fetch("/health")).json();
  } catch {
    return null;
  }
}

function show(state) {
  const [label, detail] = FACES[state];
  byId("status").dataset.state = state;
  setText(byId("status"), label);
  setText(byId("status-detail"), detail);
}
