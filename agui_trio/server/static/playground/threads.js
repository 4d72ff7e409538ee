// The list of threads: the user's own or, where the server knows no users, those used in this browser.

import { partsOf } from "./content.js";
import { $, element, reporting } from "./dom.js";
import { addressOf, place, serverUrl } from "./place.js";
import { read } from "./server.js";

const ITEM = `threads:${serverUrl}`;
const MOST_REMEMBERED = 200;

let serverLists = false;

export function startThreads({ threadEndpoints }) {
  serverLists = threadEndpoints.list;
  $("new-thread").disabled = false;
  $("new-thread").onclick = () => (location.hash = addressOf({ agent: place.agent }));
  return drawThreads();
}

/** Puts this thread on the list once it has a message. */
export function noteThread({ entries }) {
  if (!entries.size || ownRow()) return;
  const first = [...entries.values()].find(({ kind }) => kind === "user");
  const name = partsOf(first?.content).find(({ text }) => text)?.text.slice(0, 80);
  const thread = { id: place.thread, agentId: place.agent, name };
  if (!serverLists) remember([thread, ...others()]);
  $("threads").prepend(row(thread));
}

export function forgetThread() {
  remember(others());
  ownRow()?.remove();
}

const ownRow = () => $("threads").querySelector("[aria-current]")?.parentNode;
const remembered = () => JSON.parse(localStorage.getItem(ITEM)) ?? [];
const remember = (threads) => localStorage.setItem(ITEM, JSON.stringify(threads.slice(0, MOST_REMEMBERED)));
const others = () => remembered().filter(({ id }) => id !== place.thread);

async function drawThreads(cursor = "") {
  const page = serverLists ? await read(`/threads?${new URLSearchParams({ cursor })}`) : { threads: remembered() };
  if (page.threads.some(({ id }) => id === place.thread)) ownRow()?.remove();
  $("threads").append(...page.threads.map(row));
  $("more-threads").hidden = !page.nextCursor;
  $("more-threads").onclick = () => reporting(() => drawThreads(page.nextCursor));
}

function row({ id, agentId, name }) {
  const link = { href: addressOf({ agent: agentId, thread: id }), ariaCurrent: id === place.thread ? "page" : null };
  return element("li", {}, element("a", link, name ?? "Untitled"));
}
