// Three real clients behind one interface: what a user does in a chat, and what it then shows.
//
// `shown()` lists [kind, text] pairs in order, so that it does not matter how a client groups them.
import { useAgUiRuntime } from "@assistant-ui/react-ag-ui";
import { ChatClient, fetchServerSentEvents } from "@tanstack/ai-client";
import { createElement } from "react";
import renderer from "react-test-renderer";
import { HttpAgent } from "@ag-ui/client";

const approvals = (interrupts) =>
  interrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload: { approved: true } }));

const fail = (error) => console.error(error);

export async function until(condition) {
  const late = new Error(`Waited 60 s for ${condition}`);
  const deadline = Date.now() + 60_000;
  do {
    await new Promise((resolve) => setTimeout(resolve, 5));
    if (Date.now() > deadline) throw late;
  } while (!condition());
}

function official(url, threadId) {
  const agent = new HttpAgent({ url, threadId });
  const run = (parameters) =>
    agent.runAgent(parameters, { onRunErrorEvent: ({ event }) => fail(event) });
  const beforeLastQuestion = () => agent.messages.findLastIndex(({ role }) => role === "user");
  return {
    say(content) {
      agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
      return run();
    },
    approve: () => run({ resume: approvals(agent.pendingInterrupts) }),
    regenerate() {
      agent.setMessages(agent.messages.slice(0, beforeLastQuestion() + 1));
      return run();
    },
    edit(content) {
      const index = beforeLastQuestion();
      agent.setMessages([...agent.messages.slice(0, index), { ...agent.messages[index], content }]);
      return run();
    },
    state: () => agent.state,
    shown: () =>
      agent.messages.flatMap(({ role, content, toolCalls = [] }) => [
        ...(content ? [[role, content]] : []),
        ...toolCalls.map((call) => ["call", call.function.name]),
      ]),
  };
}

function assistantUi(url, threadId) {
  const agent = new HttpAgent({ url: `${url}?history=exact`, threadId });
  return ofAssistantUi(() => useAgUiRuntime({ agent, onError: fail }));
}

export async function ofAssistantUi(useRuntime) {
  let runtime;
  const Page = () => void (runtime = useRuntime());
  globalThis.IS_REACT_NATIVE_TEST_ENVIRONMENT = true; // the renderer warns anywhere else
  renderer.create(createElement(Page));
  await until(() => runtime);

  const thread = () => runtime.thread.getState();
  await until(() => !thread().isLoading);
  const afterQuestion = (steps) =>
    runtime.thread.getMessageByIndex(thread().messages.findLastIndex(({ role }) => role === "user") + steps);
  // A quick run may be over before React has shown it as running, so this looks for its reply.
  function reply() {
    const last = thread().messages.at(-1);
    return last?.role === "assistant" ? `${last.id} ${last.content.length}` : undefined;
  }
  async function run(start) {
    const before = reply();
    start();
    await until(() => ![undefined, before].includes(reply()) && !thread().isRunning);
  }
  return {
    say: (content) => run(() => runtime.thread.append(content)),
    approve: () =>
      run(() =>
        runtime.unstable_submitInterruptResponses(approvals(runtime.unstable_getPendingInterrupts())),
      ),
    regenerate: () => run(() => afterQuestion(1).reload()),
    edit: (content) =>
      run(() => {
        const { composer } = afterQuestion(0);
        composer.beginEdit();
        composer.setText(content);
        composer.send();
      }),
    stop: () => runtime.thread.cancelRun(),
    state: () => thread().state,
    shown: () =>
      thread().messages.flatMap(({ role, content }) =>
        content.flatMap(({ type, text, toolName, result }) =>
          type === "tool-call"
            ? [["call", toolName], ...(result === undefined ? [] : [["tool", result]])]
            : [[type === "text" ? role : type, text]],
        ),
      ),
  };
}

const tanStack = (url, threadId) =>
  ofTanStack(new ChatClient({ connection: fetchServerSentEvents(url), threadId, onError: fail }));

export function ofTanStack(client) {
  const describe = {
    text: ({ content }, role) => [role, content],
    thinking: ({ content }) => ["reasoning", content],
    "tool-call": ({ name }) => ["call", name],
    "tool-result": ({ content }) => ["tool", content],
  };
  return {
    say: (content) => client.sendMessage(content),
    approve: () => client.resumeInterruptsUnsafe(approvals(client.getInterruptDescriptors())),
    regenerate: () => client.reload(),
    edit(content) {
      const messages = client.getMessages();
      const index = messages.findLastIndex(({ role }) => role === "user");
      const edited = { ...messages[index], parts: [{ type: "text", content }] };
      client.setMessagesManually([...messages.slice(0, index), edited]);
      return client.reload();
    },
    stop: () => client.stop(),
    state: () => null, // it keeps none
    shown: () =>
      client.getMessages().flatMap(({ role, parts }) => parts.map((part) => describe[part.type](part, role))),
  };
}

export const chats = { official, assistantUi, tanStack };
