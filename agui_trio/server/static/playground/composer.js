// Writing and sending. A draft stays in its box until the server has taken it.

import { nameOf, nodesOf, partFrom, partsOf } from "./content.js";
import { $, button, element, ignoreSecondClicks, onSubmit, reporting, returnToComposer } from "./dom.js";
import { newId, place } from "./place.js";
import { isSending, startRun } from "./sending.js";
import { agentPath, request } from "./server.js";

let attachments = [];
let editedId = null;
let lastTry = null; // a draft that is sent again keeps its ids, so that it cannot run twice
const queued = new Map();

export function startComposer() {
  onSubmit($("composer"), send);
  $("text").onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    $("send").click();
  };
  $("text").onpaste = ({ clipboardData }) => attach(clipboardData.files);
  $("attach").onclick = () => $("files").click();
  $("files").onchange = () => attach($("files").files).then(() => ($("files").value = ""));
  $("stop").onclick = () => reporting(stop);
  ignoreSecondClicks($("composer"));
  $("composer").hidden = false;
  returnToComposer();
}

export function drawComposer({ interrupts, liveRunId, entries }) {
  $("send").disabled = isSending() || interrupts.length > 0;
  $("text").readOnly = isSending();
  $("stop").disabled = !liveRunId;
  for (const [id, node] of queued) if (entries.has(id)) queued.delete(id) && node.remove();
}

/** The edited message will begin a new branch. */
export function edit({ id, content }) {
  const parts = partsOf(content);
  setDraft(parts.flatMap((part) => part.text ?? []).join("\n"), parts.filter((part) => part.source), id);
  $("text").focus();
}

export const runAgain = ({ id, content }) => isSending() || run(newId(), { id, role: "user", content });

function stop() {
  returnToComposer(); // the button is about to be disabled
  return request(agentPath(`stop/${encodeURIComponent(place.thread)}`), { body: {} });
}

async function send() {
  const text = $("text").value.trim() && $("text").value;
  if (isSending() || !(text || attachments.length)) return;
  const content = attachments.length ? [...(text ? partsOf(text) : []), ...attachments] : text;
  const draft = JSON.stringify([editedId, content]);
  if (lastTry?.draft !== draft) lastTry = { draft, runId: newId(), id: editedId ?? newId() };
  await run(lastTry.runId, { id: lastTry.id, role: "user", content });
  lastTry = null;
  setDraft("", [], null);
}

// The server has the history and the state, so a run sends only its one message.
async function run(runId, message) {
  if (await startRun({ runId, messages: [message] })) showQueued(message);
}

function showQueued({ id, content }) {
  const bubble = element("div", { className: "bubble" }, ...nodesOf(content));
  queued.set(id, $("queued").appendChild(element("div", { className: "user" }, bubble, element("small", {}, "Queued"))));
}

const attach = (files) =>
  reporting(async () => {
    const parts = await Promise.all([...files].map(partFrom));
    if (parts.length) setDraft($("text").value, [...attachments, ...parts], editedId);
  });

function setDraft(text, parts, id) {
  [$("text").value, attachments, editedId] = [text, parts, id];
  const chips = parts.map((part) =>
    button(`${nameOf(part)} ✕`, () => setDraft($("text").value, parts.filter((other) => other !== part), id), {
      className: "chip",
      ariaLabel: `Remove ${nameOf(part)}`,
    }),
  );
  if (id) chips.unshift(button("Cancel the edit", () => setDraft("", [], null), { className: "chip" }));
  $("extras").replaceChildren(...chips);
}
