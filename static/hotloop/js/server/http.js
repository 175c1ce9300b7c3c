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
export async function request(method, path, body) {
  const cookie = document.cookie.split("; ").find((one) => one.startsWith(`${given.csrfCookie}=`));
  const response = await fetch(`/workspaces/${path}`, {
    method,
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

export async function call(method, path, body) {
  const response = await request(method, path, body);
  return response.json().catch(() => Promise.reject(offline()));
}

export const socketUrl = (path) => `${location.origin.replace(/^http/, "ws")}${path}`;
