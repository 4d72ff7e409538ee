// A run's own events: from the stream if the page saw it live, and else from the server's log.

import { $, element, pretty, setChildren, show } from "./dom.js";
import { oncePerFrame } from "./pacing.js";
import { tails } from "./scrolling.js";
import { read, threadPath } from "./server.js";

const MOST_ROWS = 500;

let live = { runId: null, rows: [] };
let shown = { rows: [] };

/** Takes each event of a live run. A replay's events are made up, and do not belong here. */
export function noteEvent(event) {
  if (event.type === "RUN_STARTED") {
    const wasShown = shown.rows === live.rows && live.runId === event.runId;
    live = { runId: event.runId, rows: [] };
    if (wasShown) shown.rows = live.rows;
  }
  add(live.rows, event);
  draw();
}

export async function showEventsOf({ id, ending, attempts }, title) {
  const version = JSON.stringify([id, ending, attempts, !ending && live.runId]);
  if (shown.version === version) return;
  const wanted = (shown = { version, rows: id === live.runId ? live.rows : [] });
  $("events-title").textContent = title;
  tails.events.resume();
  draw();
  const wasSeenWhole = attempts === 1 && /^RUN_(FINISHED|ERROR)/.test(wanted.rows.at(-1)?.events[0].type);
  if (!ending || wasSeenWhole) return;
  const rows = [];
  let cursor = "";
  do {
    const page = await read(threadPath(`/events?${new URLSearchParams({ run: id, cursor })}`));
    for (const event of page.events) add(rows, event);
    cursor = page.nextCursor;
  } while (cursor && shown === wanted);
  // A row that the stream has already given stays, since the user may have opened it.
  wanted.rows = rows.map((row, index) => (pretty(row.events) === pretty(wanted.rows[index]?.events) ? wanted.rows[index] : row));
  draw();
}

// Consecutive deltas of text, and consecutive snapshots of the messages, share a row.
function add(rows, event) {
  const last = rows.at(-1);
  if (last?.events[0].type === event.type && (typeof event.delta === "string" || event.messages)) last.events.push(event);
  else rows.push({ events: [event] });
}

const draw = oncePerFrame(() => setChildren($("events"), shown.rows.slice(-MOST_ROWS).map(nodeOf)));

// The JSON is laid out only when its row is opened.
function toggled({ node, events }) {
  if (node.open) tails.events.pause();
  node.lastChild.textContent = node.open ? events.map(pretty).join("\n") : "";
}

function nodeOf(row) {
  row.node ??= element(
    "details",
    { ontoggle: () => toggled(row) },
    element("summary", {}, row.events[0].type, (row.count = element("small"))),
    element("pre"),
  );
  show(row.count, row.events.length > 1 ? `×${row.events.length}` : "");
  return row.node;
}
