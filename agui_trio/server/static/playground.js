// The page. Text from the server only ever becomes text nodes.

const MOST_EVENT_ROWS = 500;
const base = location.pathname.replace(/\/+$/, "");
const fetchFromServer = rejoiningFetch(`${location.origin}${base}`);
const place = new URLSearchParams(location.hash.slice(1));
const thread = new Thread();
const drawn = new Map();

const $ = (id) => document.getElementById(id);
const pretty = (value) => JSON.stringify(value, null, 2);
// `crypto.randomUUID` is missing from pages served over plain HTTP.
const newId = () => crypto.getRandomValues(new BigUint64Array(2)).reduce((id, n) => id + n.toString(36), "");

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// Drawing

function withEmphasis(text) {
  return text.split(/(\*\*[^*\n]+\*\*|`[^`\n]+`)/).map((part, index) => {
    if (index % 2 === 0) return part;
    return part[0] === "`" ? element("code", {}, part.slice(1, -1)) : element("b", {}, part.slice(2, -2));
  });
}

function entryParts({ kind, title, text, result, content }) {
  if (kind === "assistant") return withEmphasis(text);
  if (kind === "activity") return [element("b", {}, title), element("pre", {}, pretty(content))];
  if (kind !== "call") return [text];
  return [element("b", {}, title), element("pre", {}, text), result && element("pre", { className: "result" }, result)];
}

function keepingBottom(box, change) {
  const wasAtBottom = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
  change();
  if (wasAtBottom) box.scrollTop = box.scrollHeight;
}

function drawMessages() {
  if (thread.wasReplaced) {
    $("messages").replaceChildren();
    drawn.clear();
  }
  for (const key of thread.changed) {
    const entry = thread.entries.get(key);
    if (!drawn.has(key)) drawn.set(key, $("messages").appendChild(element("div")));
    drawn.get(key).className = `${entry.kind} ${entry.owner ? "subagent" : ""}`;
    drawn.get(key).replaceChildren(...entryParts(entry).filter(Boolean));
  }
  thread.changed.clear();
  thread.wasReplaced = false;
  $("welcome").hidden = drawn.size > 0;
}

// A run of deltas shares one row. Its JSON is laid out only when the row is opened.
function logEvent(event) {
  let row = $("events").lastElementChild;
  if (row?.events[0].type !== event.type || typeof event.delta !== "string") {
    row = element("details", { events: [], className: event.type.split("_")[0].toLowerCase() });
    const time = element("time", {}, new Date().toLocaleTimeString([], { hourCycle: "h23" }));
    row.append(element("summary", {}, event.type, element("small"), time), element("pre"));
    row.ontoggle = () => {
      row.lastChild.textContent = row.events.map(pretty).join("\n");
      row.scrollIntoView({ block: "nearest" });
    };
    $("events").append(row);
    if ($("events").childElementCount > MOST_EVENT_ROWS) $("events").firstChild.remove();
  }
  if (row.events.push(event) > 1) row.querySelector("small").textContent = `×${row.events.length}`;
}

const undrawnEvents = [];
let frame = null;

function draw() {
  cancelAnimationFrame(frame);
  frame = null;
  keepingBottom($("scroller"), drawMessages);
  const events = undrawnEvents.splice(0);
  if (events.some(({ type }) => type.startsWith("STATE_"))) $("state").textContent = pretty(thread.state);
  keepingBottom($("events"), () => events.forEach(logEvent));
}

function showProblem(text) {
  $("problem").textContent = text;
  $("problem").hidden = !text;
}

// The run resumes once every open interrupt has an answer.
function drawInterrupts() {
  const resume = [];
  const cards = thread.interrupts.map(({ id, reason, message, responseSchema }) => {
    const answer = (status, payload) => {
      card.remove();
      if (resume.push({ interruptId: id, status, payload }) === cards.length) run({ resume });
    };
    const button = (label, onclick) => element("button", { type: "button", onclick }, label);
    const card = element("form", {}, element("p", {}, message ?? reason));
    if (reason === "tool_call") {
      card.append(element("button", { className: "primary" }, "Approve"));
      card.append(button("Decline", () => answer("resolved", { approved: false })));
      onSubmit(card, () => answer("resolved", { approved: true }));
      return card;
    }
    const isText = !responseSchema || responseSchema.type === "string";
    const placeholder = isText ? "" : JSON.stringify(responseSchema);
    const input = element("input", { ariaLabel: "Answer", placeholder, title: placeholder });
    card.append(input, element("button", { className: "primary" }, "Answer"));
    card.append(button("Cancel", () => answer("cancelled")));
    onSubmit(card, () => answer("resolved", isText ? input.value : JSON.parse(input.value)));
    return card;
  });
  keepingBottom($("scroller"), () => $("interrupts").replaceChildren(...cards));
}

// Talking to the server

async function request(path, body) {
  const key = sessionStorage.getItem(`key:${base}`);
  const response = await fetchFromServer(`${location.origin}${base}${path}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
    body: body && JSON.stringify(body),
  });
  if (response.ok) return response;
  $("sign-in").hidden = response.status !== 401;
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.message ?? `The server answered with status ${response.status}.`);
}

const agentPath = (operation) => `/agent/${encodeURIComponent(place.get("agent"))}/${operation}`;

// Returns whether a run started.
async function follow(operation, fields) {
  let started = false;
  [$("send").hidden, $("stop").hidden] = [true, false];
  try {
    const input = { threadId: place.get("thread"), runId: newId(), protocolVersion: "1.0", messages: [] };
    for await (const event of readEvents(await request(agentPath(operation), { ...input, ...fields }))) {
      if (event.type === "RUN_STARTED" && !started) {
        started = true;
        fields?.messages?.forEach((message) => thread.add(message));
      }
      if (event.type === "RUN_ERROR") showProblem(`${event.message} (${event.code})`);
      undrawnEvents.push(structuredClone(event));
      thread.apply(event);
      frame ??= requestAnimationFrame(draw);
    }
  } catch (error) {
    showProblem(error.message);
  }
  [$("send").hidden, $("stop").hidden] = [false, true];
  $("send").disabled = thread.interrupts.length > 0;
  draw();
  drawInterrupts();
  return started;
}

// The server has the history and the state, so a run sends only what is new.
function run(fields) {
  showProblem("");
  $("scroller").scrollTop = $("scroller").scrollHeight;
  return follow("run", fields);
}

async function start() {
  const { agents } = await (await request("/info")).json();
  const ids = Object.keys(agents);
  if (!ids.includes(place.get("agent"))) place.set("agent", ids.includes("default") ? "default" : ids[0]);
  if (!place.get("thread")) place.set("thread", newId());
  history.replaceState(null, "", `#${place}`);
  $("agent").replaceChildren(...ids.map((id) => new Option(id, id, false, id === place.get("agent"))));
  $("agent").hidden = ids.length < 2;
  $("description").textContent = agents[place.get("agent")].description;
  [$("sign-in").hidden, $("composer").hidden] = [true, false];
  $("text").focus();
  await follow("connect");
}

// Controls

async function reporting(action) {
  try {
    await action();
  } catch (error) {
    showProblem(error.message);
  }
}

function onSubmit(form, action) {
  form.onsubmit = (event) => {
    event.preventDefault();
    reporting(action);
  };
}

onSubmit($("sign-in"), () => {
  sessionStorage.setItem(`key:${base}`, $("key").value.trim());
  showProblem("");
  return start();
});

onSubmit($("composer"), async () => {
  const content = $("text").value;
  if (!content.trim() || $("send").hidden || $("send").disabled) return;
  $("text").value = "";
  if (!(await run({ messages: [{ id: newId(), role: "user", content }] }))) $("text").value ||= content;
});

$("text").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("stop").onclick = () => reporting(() => request(agentPath(`stop/${encodeURIComponent(place.get("thread"))}`), {}));
$("new-thread").onclick = $("agent").onchange = () => (location.hash = new URLSearchParams({ agent: $("agent").value }));
onhashchange = () => location.reload();

reporting(start);
