// The conversation. Only its end is drawn, until the user asks for more.

import { edit, runAgain } from "./composer.js";
import { nodesOf } from "./content.js";
import { $, button, element, pretty, setChildren } from "./dom.js";
import { setMarkdown } from "./markdown.js";
import { tails } from "./scrolling.js";

const PAGE = 100;

let shownCount = PAGE;
let views = new Map();

export function drawMessages(thread) {
  const entries = [...thread.entries].slice(-shownCount);
  views = new Map(entries.map(([key, entry]) => [key, updated(views.get(key), entry, statusOf(entry, thread))]));
  setChildren($("messages"), [...views.values()].map(({ node }) => node));
  $("earlier").hidden = thread.entries.size <= shownCount;
  $("welcome").hidden = thread.entries.size > 0;
}

export function drawEarlierMessages(thread) {
  const first = $("messages").firstChild;
  shownCount += PAGE;
  tails.chat.pause();
  drawMessages(thread);
  first.scrollIntoView();
}

function statusOf({ kind, id, result, error }, { interrupts, liveRunId }) {
  if (kind !== "call") return "";
  if (error) return { DECLINED: "Declined", CANCELLED: "Cancelled", NO_RESULT: "No result" }[error] ?? "Failed";
  if (result !== undefined) return "Done";
  if (interrupts.some(({ toolCallId }) => toolCallId === id)) return "Waiting for you";
  return liveRunId ? "Running…" : "No result yet";
}

// Each run begins with a replay, whose entries are new objects that mostly say the same.
function updated(view = { node: element("div"), text: element("div") }, entry, status) {
  const isSame = view.entry === entry || JSON.stringify(view.entry) === JSON.stringify(entry);
  if (!isSame || view.status !== status) {
    view.node.className = [entry.kind, entry.owner && "subagent", entry.error && "failed"].filter(Boolean).join(" ");
    const mark = entry.isCutShort && element("small", { className: "cut" }, "This was cut short.");
    setChildren(view.node, [...partsFor(entry, status, view.text), mark].filter(Boolean));
  }
  return Object.assign(view, { entry, status });
}

function partsFor(entry, status, text) {
  const { kind, title, content, result } = entry;
  switch (kind) {
    case "assistant":
      setMarkdown(text, content);
      return [text];
    case "user":
      return [
        element("div", { className: "bubble" }, ...nodesOf(content)),
        element("div", { className: "actions" }, button("Edit", () => edit(entry)), button("Run again", () => runAgain(entry))),
      ];
    case "activity":
      return [element("b", {}, title), element("pre", {}, pretty(content))];
    case "call":
      return [
        element("div", { className: "heading" }, element("b", {}, title), element("span", {}, status)),
        element("pre", {}, content),
        result !== undefined && element("pre", { className: "result" }, ...nodesOf(result)),
      ];
    default:
      return nodesOf(content);
  }
}
