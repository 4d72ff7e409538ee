// Hands runs to the server. Their events come through `follow`, as in every other tab.

import { $, show } from "./dom.js";
import { tails } from "./scrolling.js";
import { stream, UNREACHABLE } from "./server.js";

const PATIENCE_MS = 2000;

let underWay = 0;
let onChange;

export const isSending = () => underWay > 0;
export const whenSendingChanges = (callback) => (onChange = callback);

/** Returns whether the run waits in the queue. Sent again under the same `runId`, it does not run twice. */
export async function startRun(fields) {
  show($("problem"), "");
  tails.chat.resume();
  underWay++;
  onChange();
  try {
    for await (const event of stream("run", fields, { patienceMs: PATIENCE_MS })) {
      if (event.type === "RUN_ERROR") throw new Error(event.code === "CONNECTION_LOST" ? UNREACHABLE : event.message);
      return Boolean(event.metadata?.queued);
    }
  } finally {
    underWay--;
    onChange();
  }
}
