// What the page knows of a thread, and how events change it.

import { patched } from "./patch.js";

// A snapshot that begins with it only clears CopilotKit's view for the real one, and here would flicker.
const STAND_IN = "replay-reasoning";

/** Messages and tool calls are all entries. An entry is replaced when it changes, never altered. */
export class Thread {
  entries = new Map();
  state = null;
  interrupts = [];
  liveRunId = null;
  isReplaying = false;

  call(id) {
    return this.entries.get(`call:${id}`);
  }

  apply(event) {
    const { messageId: id, subagentRunId } = event;
    switch (event.type) {
      case "RUN_STARTED":
        // The runs that the server makes up for a replay name no protocol version.
        this.isReplaying = !event.protocolVersion;
        this.liveRunId = this.isReplaying ? null : event.runId;
        if (this.isReplaying) this.state = null;
        this.interrupts = [];
        return event.input?.messages.forEach((message) => this.#add(message));
      case "RUN_FINISHED":
      case "RUN_ERROR":
        [this.liveRunId, this.isReplaying] = [null, false];
        this.interrupts = event.outcome?.interrupts ?? [];
        return;
      case "MESSAGES_SNAPSHOT":
        if (event.messages[0]?.id === STAND_IN) return;
        this.entries.clear();
        return event.messages.forEach((message) => this.#add(message));
      case "TEXT_MESSAGE_START":
      case "REASONING_MESSAGE_START":
        return this.entries.has(id) || this.#add({ id, role: event.role ?? "assistant", content: "", subagentRunId });
      case "TEXT_MESSAGE_CONTENT":
      case "REASONING_MESSAGE_CONTENT":
        return this.#extend(id, event.delta);
      case "TEXT_MESSAGE_END":
      case "REASONING_MESSAGE_END":
        return event.metadata?.cutShort && this.#put(id, { isCutShort: true });
      case "TOOL_CALL_START": {
        const call = { id: event.toolCallId, function: { name: event.toolCallName, arguments: "" } };
        return this.#add({ toolCalls: [call], subagentRunId });
      }
      case "TOOL_CALL_ARGS":
        return this.#extend(`call:${event.toolCallId}`, event.delta);
      case "TOOL_CALL_RESULT":
        return this.#add({ ...event, role: "tool" });
      case "ACTIVITY_SNAPSHOT":
        return (event.replace === false && this.entries.has(id)) || this.#add({ ...event, id, role: "activity" });
      case "ACTIVITY_DELTA":
        return this.entries.has(id) && this.#put(id, { content: changed(this.entries.get(id).content, event.patch) });
      case "STATE_SNAPSHOT":
        this.state = event.snapshot;
        return;
      case "STATE_DELTA":
        this.state = changed(this.state, event.delta);
    }
  }

  #add({ id, role: kind, content, metadata, subagentRunId: owner, toolCalls, ...message }) {
    if (kind === "tool") {
      this.#put(`call:${message.toolCallId}`, { result: content, error: metadata?.error ?? message.error });
    } else if (content || !toolCalls) {
      this.#put(id, { id, kind, content: content ?? "", owner, title: message.activityType, isCutShort: metadata?.cutShort });
    }
    for (const { id, function: call } of toolCalls ?? []) {
      this.#put(`call:${id}`, { id, kind: "call", title: call.name, content: call.arguments, owner });
    }
  }

  #put(key, fields) {
    this.entries.set(key, { kind: "call", content: "", ...this.entries.get(key), ...fields });
  }

  #extend(key, delta) {
    this.#put(key, { content: (this.entries.get(key)?.content ?? "") + delta });
  }
}

// On copies, so that the events pane keeps each event as it came.
const changed = (value, patch) => patched(structuredClone(value), structuredClone(patch));
