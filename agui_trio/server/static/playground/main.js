// Starts the page, and passes the thread's events to its parts.

import { drawComposer, startComposer } from "./composer.js";
import { $, pretty, reporting, show, showStatus } from "./dom.js";
import { noteEvent } from "./events.js";
import { follow } from "./follow.js";
import { drawInterrupts } from "./interrupts.js";
import { drawEarlierMessages, drawMessages } from "./messages.js";
import { oncePerFrame } from "./pacing.js";
import { addressOf, place } from "./place.js";
import { loadRuns } from "./runs.js";
import { isSending, whenSendingChanges } from "./sending.js";
import { UNREACHABLE } from "./server.js";
import { signIn } from "./sign-in.js";
import { Thread } from "./thread.js";
import { forgetThread, noteThread, startThreads } from "./threads.js";

const CHANGES_RUNS = /^(RUN_|TOOL_CALL_(END|RESULT))/;

let thread = new Thread();
let drawnState = null;
let connection = "opening";

const draw = oncePerFrame(() => {
  if (thread.isReplaying && connection === "open") return; // half a replay would flicker
  drawMessages(thread);
  drawInterrupts(thread);
  drawComposer(thread);
  noteThread(thread);
  if (drawnState !== thread.state) $("state").textContent = pretty((drawnState = thread.state));
  const waiting = reasonToWait();
  showStatus(waiting || (thread.interrupts.length ? "The agent is waiting for your answer." : ""), Boolean(waiting));
});

function reasonToWait() {
  if (connection === "lost") return "The connection was lost. Trying again…";
  if (connection === "opening") return "Connecting…";
  if (isSending()) return "Sending…";
  return thread.liveRunId && "The agent is working…";
}

function onEvent(event) {
  const wasLive = thread.liveRunId;
  thread.apply(event);
  if (wasLive || thread.liveRunId) noteEvent(event);
  if (CHANGES_RUNS.test(event.type) && !thread.isReplaying) loadRuns();
  if (event.code === "THREAD_DELETED") {
    thread = new Thread();
    forgetThread();
    $("queued").replaceChildren();
    show($("problem"), event.message);
  }
  draw();
}

function onOutage(isOut) {
  if (!isOut && connection === "lost" && $("problem").textContent === UNREACHABLE) show($("problem"), "");
  connection = isOut ? "lost" : "open";
  draw();
}

function chooseAgent(agents) {
  const ids = Object.keys(agents);
  place.agent ||= ids.includes("default") ? "default" : ids[0];
  $("agent").replaceChildren(...ids.map((id) => new Option(id)));
  $("agent").value = place.agent;
  $("agent").hidden = ids.length < 2 && ids.includes(place.agent);
  $("agent").onchange = () => (location.hash = addressOf({ agent: $("agent").value }));
  if (!ids.includes(place.agent)) throw new Error(`There is no agent “${place.agent}”. Choose one from the menu.`);
  $("description").textContent = agents[place.agent].description;
  history.replaceState(null, "", addressOf(place));
}

async function start() {
  const info = await signIn().finally(() => showStatus(""));
  show($("problem"), "");
  chooseAgent(info.agents);
  reporting(() => startThreads(info));
  startComposer();
  whenSendingChanges(draw);
  showStatus(reasonToWait(), true);
  await follow({ onEvent, onOutage });
}

$("earlier").onclick = () => drawEarlierMessages(thread);
$("views").onclick = ({ target }) => {
  if (!target.value) return;
  document.body.dataset.view = target.value;
  for (const view of $("views").children) view.ariaPressed = view === target;
};
reporting(start);
