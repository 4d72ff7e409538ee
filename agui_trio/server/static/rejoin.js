// A `fetch` whose AG-UI streams go on after a lost connection, a restart or a crash.
//
//   globalThis.fetch = rejoiningFetch("/api");
//
// It repeats the request, with `Last-Event-ID` once it has seen an id. An agui_trio server never runs
// a repeated request twice; another server may, so give it only the address of an agui_trio server.

const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 2000;
const PASSING_STATUSES = [502, 503, 504];

/**
 * `stallMs` is the silence after which a connection counts as lost: the server speaks every 15 s.
 * `patienceMs` is how long to keep trying. `onOutage` gets true when a try fails, and false when one is answered.
 */
export function rejoiningFetch(runtimeUrl, { stallMs = 35_000, patienceMs = 120_000, onOutage = () => {} } = {}) {
  const plainFetch = globalThis.fetch;
  return async (input, init) => {
    const path = pathWithin(runtimeUrl, input.url ?? input);
    if (path === null || !/^(\/|\/agent\/[^/]+\/(run|connect))?$/.test(path)) return plainFetch(input, init);
    const request = new Request(input, init);
    const operation = await operationOf(path, request);
    if (!["run", "connect"].includes(operation)) return plainFetch(request);
    return new Rejoiner(plainFetch, request, operation, { stallMs, patienceMs, onOutage }).respond();
  };
}

function pathWithin(runtimeUrl, url) {
  const page = globalThis.document?.baseURI ?? globalThis.location ?? "file:///"; // a server has none
  const [root, address] = [new URL(runtimeUrl, page), new URL(url, page)];
  const prefix = root.pathname.replace(/\/+$/, "");
  const isWithin = address.origin === root.origin && address.pathname.startsWith(prefix);
  return isWithin ? address.pathname.slice(prefix.length) : null;
}

// The root takes an envelope or a bare run. A suggestion and a widget's request are not stored, so a
// second one would run again.
async function operationOf(path, request) {
  const sent = await request.clone().json().catch(() => null);
  const input = sent?.messages ? sent : sent?.body;
  const { toolChoice, __proxiedMCPRequest } = input?.forwardedProps ?? {};
  if (!input?.threadId || toolChoice?.function?.name === "copilotkitSuggest" || __proxiedMCPRequest) return null;
  return input === sent ? path.split("/").pop() || "run" : sent.method?.replace("agent/", "");
}

// One request, over as many connections as it takes.
class Rejoiner {
  #transcript = new Transcript();
  #left = new AbortController(); // the caller aborted, or stopped reading
  #connection;
  #outage = null;

  constructor(send, request, operation, options) {
    Object.assign(this, { send: (...args) => send(...args), request, operation, ...options });
    const leave = () => this.#left.abort(request.signal.reason);
    this.#left.signal.onabort = () => this.#connection?.abort();
    request.signal.aborted ? leave() : request.signal.addEventListener("abort", leave);
  }

  async respond() {
    const response = await this.#connect();
    if (response && !isEventStream(response)) return response;
    const texts = this.#texts(response);
    const body = new ReadableStream({
      pull: async (stream) => {
        const { done, value } = await texts.next();
        done ? stream.close() : stream.enqueue(new TextEncoder().encode(value));
      },
      cancel: () => this.#left.abort(),
    });
    return new Response(body, { headers: response?.headers ?? { "Content-Type": "text/event-stream" } });
  }

  async *#texts(response) {
    while (response && isEventStream(response)) {
      const endedCleanly = yield* this.#read(response);
      this.#left.signal.throwIfAborted();
      // A connect may be empty, and may have a live run after its replay: only its end tells.
      const isWhole = this.operation === "connect" ? endedCleanly : this.#transcript.hasEnding;
      if (isWhole && !this.#transcript.isRunning) return;
      response = (await this.#pause()) && (await this.#connect());
    }
    this.#connection.abort();
    const cause = response ? `The server answered with status ${response.status}.` : "The server did not come back.";
    const message = `The connection was lost. ${cause} The run may still go on.`;
    yield frameOf({ type: "RUN_ERROR", code: "CONNECTION_LOST", message });
  }

  // Yields whole frames. Returns whether the server ended the stream without asking for a rejoin.
  async *#read(response) {
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (;;) {
      const chunk = await this.#unlessStalled(reader.read());
      if (!chunk || chunk.done) return Boolean(chunk) && !unfinished;
      unfinished += chunk.value;
      if (!chunk.value.includes("\n")) continue;
      const frames = unfinished.split("\n\n");
      unfinished = frames.pop();
      for (const frame of frames) {
        const [id, data] = ["id", "data"].map((name) => fieldOf(frame, name));
        const event = data && JSON.parse(data);
        if (event?.type === "RUN_ERROR" && event.metadata?.rejoin) return false;
        // Frames with no id come again on each connection, so they do not end an outage.
        if (!event || (id && id !== this.#transcript.lastId)) this.#outage = null;
        const text = this.#transcript.add(frame, id, event);
        if (text) yield text;
      }
    }
  }

  // The server's answer, or null when patience has run out.
  async #connect() {
    do {
      this.#left.signal.throwIfAborted();
      this.#connection = new AbortController();
      const headers = new Headers(this.request.headers);
      if (this.#transcript.lastId) headers.set("Last-Event-ID", this.#transcript.lastId);
      const options = { headers, signal: this.#connection.signal };
      const response = await this.#unlessStalled(this.send(this.request.clone(), options));
      if (response && !PASSING_STATUSES.includes(response.status)) {
        this.onOutage(false);
        return response;
      }
    } while (await this.#pause());
    return null;
  }

  // Returns whether to try again.
  async #pause() {
    this.#connection.abort();
    this.#left.signal.throwIfAborted();
    this.onOutage(true);
    this.#outage ??= { since: Date.now(), pauses: 0 };
    if (Date.now() - this.#outage.since >= this.patienceMs) return false;
    const longest = Math.min(FIRST_PAUSE_MS * 2 ** this.#outage.pauses++, LONGEST_PAUSE_MS);
    await new Promise((resolve) => {
      // By chance, so that the pages of a restarted server do not all come back at once.
      setTimeout(resolve, longest * (0.5 + Math.random() / 2));
      this.#left.signal.addEventListener("abort", resolve);
    });
    return true;
  }

  // The promise's value, or null if the connection failed or fell silent.
  #unlessStalled(promise) {
    const timer = setTimeout(() => this.#connection.abort(), this.stallMs);
    return promise.catch(() => null).finally(() => clearTimeout(timer));
  }
}

// For each event that opens something: the field that names it, and the events that close it.
const OPENERS = {
  TEXT_MESSAGE_START: ["messageId", "TEXT_MESSAGE_END"],
  REASONING_START: ["messageId", "REASONING_END"],
  REASONING_MESSAGE_START: ["messageId", "REASONING_MESSAGE_END"],
  TOOL_CALL_START: ["toolCallId", "TOOL_CALL_END"],
  STEP_STARTED: ["stepName", "STEP_FINISHED"],
  SUBAGENT_STARTED: ["subagentRunId", "SUBAGENT_FINISHED", "SUBAGENT_ERROR"],
};

// What the page has been sent. A run that starts again must first end there, and without an error.
class Transcript {
  lastId = null;
  hasEnding = false;
  #closers = []; // the events that would end the open run, innermost first

  get isRunning() {
    return this.#closers.length > 0;
  }

  // Returns the text to pass on.
  add(frame, id, event) {
    this.lastId = id ?? this.lastId;
    if (event?.type === "RUN_ERROR" && event.code === "RUN_CONTINUED") return "";
    const closing = event?.type === "RUN_STARTED" ? this.#closers.map(frameOf).join("") : "";
    if (event) this.#track(event);
    return `${closing}${frame}\n\n`;
  }

  #track(event) {
    const { type, threadId, runId, subagentRunId } = event;
    if (type === "RUN_STARTED") {
      this.#closers = [{ type: "RUN_FINISHED", threadId, runId }];
    } else if (type === "RUN_FINISHED" || type === "RUN_ERROR") {
      [this.#closers, this.hasEnding] = [[], true];
    } else if (type in OPENERS) {
      const [field, closer] = OPENERS[type];
      const outcome = type === "SUBAGENT_STARTED" ? { type: "suspended" } : undefined;
      this.#closers.unshift({ type: closer, subagentRunId, [field]: event[field], outcome });
    } else {
      this.#closers = this.#closers.filter((closer) => !standsFor(event, closer));
    }
  }
}

function standsFor(event, closer) {
  const [field, ...types] = Object.values(OPENERS).find(([, type]) => type === closer.type) ?? [];
  // Two agents may each have a step of the same name.
  const isSameAgent = field !== "stepName" || event.subagentRunId === closer.subagentRunId;
  return types.includes(event.type) && event[field] === closer[field] && isSameAgent;
}

function isEventStream(response) {
  return response.ok && response.headers.get("Content-Type")?.startsWith("text/event-stream");
}

function fieldOf(frame, name) {
  return frame.split("\n").find((line) => line.startsWith(`${name}:`))?.slice(name.length + 1).trim();
}

function frameOf(event) {
  return `data: ${JSON.stringify(event)}\n\n`;
}
