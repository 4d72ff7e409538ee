// Markdown, rendered by the server. Until that has answered, a node shows plain text.

import { oneAtATime } from "./pacing.js";
import { read } from "./server.js";

// In one request, as the server has them.
const MOST_CHARACTERS = 100_000;
const MOST_TEXTS = 200;

// The page's only way to HTML. The server has escaped all that the model wrote.
const rules = { createHTML: (html) => html };
const policy = globalThis.trustedTypes?.createPolicy("markdown", rules) ?? rules;
const waiting = new Map();

export function setMarkdown(node, text) {
  if (!node.classList.contains("markdown") || text.length > MOST_CHARACTERS) setPlain(node, text);
  if (text.length > MOST_CHARACTERS) return void waiting.delete(node);
  waiting.set(node, text);
  queueMicrotask(render); // with the other nodes of this frame
}

function setPlain(node, text) {
  node.classList.remove("markdown");
  node.textContent = text;
}

function setHtml(node, html) {
  node.classList.add("markdown");
  node.innerHTML = policy.createHTML(html);
  for (const link of node.querySelectorAll("a")) link.target = "_blank";
}

const render = oneAtATime(async () => {
  let room = MOST_CHARACTERS;
  const batch = [...waiting].reverse().slice(0, MOST_TEXTS).filter(([, text]) => (room -= text.length) >= 0);
  if (!batch.length) return;
  for (const [node] of batch) waiting.delete(node);
  if (waiting.size) render();
  const { html } = await read("/playground/markdown", { body: { texts: batch.map(([, text]) => text) } }).catch(() => ({}));
  batch.forEach(([node, text], index) => (html ? setHtml(node, html[index]) : setPlain(node, text)));
});
