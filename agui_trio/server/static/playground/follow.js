// The one stream that tells the page what happens on its thread, whichever tab causes it.

import { sleep } from "./pacing.js";
import { stream } from "./server.js";

const RETRY_MS = 1000;

/** Each connection begins with a replay, so a new one puts everything right. */
export async function follow({ onEvent, onOutage }) {
  for (;;) {
    // A browser has six connections to a server, which tabs in the background would use up.
    if (document.hidden) await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
    const hiding = new AbortController();
    addEventListener("visibilitychange", () => hiding.abort(), { signal: hiding.signal });
    try {
      for await (const event of stream("connect?follow=true", {}, { patienceMs: 0, signal: hiding.signal, onOutage })) {
        if (event.code === "CONNECTION_LOST") break;
        onEvent(event);
      }
    } catch (error) {
      if (error.status < 429) throw error;
    }
    if (hiding.signal.aborted) continue;
    hiding.abort();
    onOutage(true);
    await sleep(RETRY_MS);
  }
}
