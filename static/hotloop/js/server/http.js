// The page's own HTTP routes, and what the server put into the page.

import { byId } from "../ui/dom.js";

export const given = JSON.parse(byId("given").textContent);

/** What the server would not do, or "offline" if it gave no answer. The message is for people. */
export class Refusal extends Error {
  name = "Refusal";

  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

const offline = () =>
  new Refusal("offline", "The server isn't answering. Try again once it is back.");

/** `body` is sent as it is if it is a Blob, and else as JSON. */
export async function request(method, path, body, signal) {
  const cookie = document.cookie.split("; ").find((one) => one.startsWith(`${given.csrfCookie}=`));
  const response = await fetch(`/workspaces/${path}`, {
    method,
    signal,
    headers: { "X-CSRFToken": cookie?.split("=")[1] ?? "" },
    body: body instanceof Blob ? body : JSON.stringify(body),
  }).catch(() => Promise.reject(offline()));
  if (response.ok && !response.redirected) return response;
  if (response.redirected || [401, 403].includes(response.status)) {
    throw new Refusal("signed_out", "The server no longer knows you. Sign in again.");
  }
  const { code, message } = await response.json().catch(() => ({}));
  throw code ? new Refusal(code, message) : offline();
}

/** Resolves to the answer's JSON. With `timeoutMs`, no answer by then is refused as "timeout". */
export async function call(method, path, body, { timeoutMs } = {}) {
  const controller = new AbortController();
  const timer = timeoutMs && setTimeout(() => controller.abort(), timeoutMs);
  try {
    const response = await request(method, path, body, controller.signal);
    return await response.json().catch(() => Promise.reject(offline()));
  } catch (error) {
    if (!controller.signal.aborted) throw error;
    throw new Refusal("timeout", "The server gave no answer, so the page is trying again.");
  } finally {
    clearTimeout(timer);
  }
}

export const socketUrl = (path) => `${location.origin.replace(/^http/, "ws")}${path}`;
