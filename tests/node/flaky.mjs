// A loopback server whose connections follow a script, and the official client behind rejoin.js.
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

export { rejoiningFetch } from "../../agui_trio/server/static/rejoin.js";

/**
 * Each connection is a list of steps, and the last list serves all later ones. A step is text to send,
 * a status to answer with, milliseconds to `{ wait }`, "reset" or "stall".
 */
export async function flakyServer(connections) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const steps = connections[requests.length] ?? connections.at(-1);
    const seen = { lastEventId: request.headers["last-event-id"] ?? null, key: request.headers.authorization };
    requests.push(Object.assign(seen, { body: Buffer.concat(await request.toArray()).toString() }));
    response.on("close", () => (seen.closed = true));
    response.setHeader("Content-Type", "text/event-stream");
    for (const step of steps) {
      if (step === "stall") return;
      if (step === "reset") return request.socket.resetAndDestroy();
      if (typeof step === "number") response.statusCode = step;
      if (typeof step === "string") response.write(step);
      await sleep(step.wait ?? 10);
    }
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, requests };
}
