// Requests to the server, and the key that goes with them.

import { rejoiningFetch } from "../rejoin.js";
import { place, serverUrl } from "./place.js";

const KEY_ITEM = `key:${serverUrl}`;
export const UNREACHABLE = "The server cannot be reached.";

export const savedKey = () => sessionStorage.getItem(KEY_ITEM);
export const saveKey = (key) => sessionStorage.setItem(KEY_ITEM, key);

/** A reload leaves nothing of this user on the screen. */
export function signOut() {
  sessionStorage.removeItem(KEY_ITEM);
  history.replaceState(null, "", location.pathname);
  location.reload();
}

export const agentPath = (operation) => `/agent/${encodeURIComponent(place.agent)}/${operation}`;
export const threadPath = (rest = "") => `/threads/${encodeURIComponent(place.thread)}${rest}`;

/** Throws an error with the server's words, and with its `status` if it answered. */
export async function request(path, { body, method = body ? "POST" : "GET", key = savedKey(), signal, send = fetch } = {}) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await send(serverUrl + path, { method, headers, signal, body: JSON.stringify(body) }).catch((error) => {
    throw signal?.aborted ? error : new Error(UNREACHABLE);
  });
  if (response.ok) return response;
  if (response.status === 401 && savedKey()) signOut();
  const { message = `The server answered with status ${response.status}.` } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(message), { status: response.status });
}

export const read = async (path, options) => (await request(path, options)).json();

/** A stream's events. After `patienceMs` without the server, the last has the code `CONNECTION_LOST`. */
export async function* stream(operation, fields, { patienceMs, signal, onOutage }) {
  const body = { threadId: place.thread, protocolVersion: "1.0", messages: [], ...fields };
  const send = rejoiningFetch(serverUrl, { patienceMs, onOutage });
  const response = await request(agentPath(operation), { body, signal, send });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    // `rejoiningFetch` passes on whole frames, one at a time.
    for (let chunk; !(chunk = await reader.read()).done; ) {
      for (const line of chunk.value.split("\n")) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
