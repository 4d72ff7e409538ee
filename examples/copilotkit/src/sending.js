// CopilotKit holds a message back, unseen, while a reply or a question is pending, and a reload then
// loses it. This server can take it at once.
import { useAgent, useCopilotKit } from "@copilotkit/react-core/v2";
import { createContext, useEffect, useRef } from "react";
import { attempt } from "./notices.js";
import { changeThread, leaveStream } from "./server.js";

export const Send = createContext(null);

/** Gives `send(text, attachments)`. `onSent` or `onUnsent` gets each such draft in the end. */
export function useSending({ onSent, onUnsent }) {
  const { agent } = useAgent({ updates: [] });
  const { copilotkit } = useCopilotKit();
  const underway = useRef([]); // each run request carries all of these

  useEffect(() => {
    const onRunStartedEvent = () => underway.current.splice(0).forEach(onSent);
    return agent.subscribe({ onRunStartedEvent }).unsubscribe;
  }, [agent, onSent]);

  // It joins the thread now, and the model reads it after the answer.
  async function post(draft, message) {
    const { threadId } = agent;
    const store = () => changeThread(copilotkit, "POST", threadId, "/messages", message);
    if (!(await attempt("The message was not sent.", store))) return onUnsent([draft]);
    onSent(draft);
    const isShown = agent.messages.some(({ id }) => id === message.id);
    if (agent.threadId === threadId && !isShown) agent.addMessage(message);
  }

  // On a busy thread the server queues it, and its stream shows the rest of the reply before it.
  async function run(draft, message) {
    await leaveStream(agent);
    underway.current.push(draft);
    agent.addMessage(message);
    await copilotkit.runAgent({ agent });
    if (draft.isOvertaken || !underway.current.includes(draft)) return;
    const unsent = underway.current.splice(0);
    agent.setMessages(agent.messages.filter(({ id }) => !unsent.some((one) => one.id === id)));
    onUnsent(unsent);
  }

  return (text, attachments = []) => {
    const draft = { id: crypto.randomUUID(), text, attachments };
    const parts = attachments.map(({ type, source, filename }) => ({ type, source, metadata: { filename } }));
    const content = parts.length ? [{ type: "text", text }, ...parts] : text;
    underway.current.forEach((earlier) => (earlier.isOvertaken = true));
    return (agent.pendingInterrupts.length ? post : run)(draft, { id: draft.id, role: "user", content });
  };
}
