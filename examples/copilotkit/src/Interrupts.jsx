// Pauses on the server: calls that need approval, and tools' questions.
// CopilotKit's useInterrupt takes only one answer, and shows it as the call's result before the server
// has it. Here a card stays until the server has taken its answer.
import { useAgent, useCopilotKit } from "@copilotkit/react-core/v2";
import { useState } from "react";

const CANCELLED = { status: "cancelled" };
const resolved = (payload) => ({ status: "resolved", payload });
const hasExpired = ({ expiresAt }) => new Date(expiresAt) <= new Date();

export function Interrupts() {
  const { agent } = useAgent();
  const { copilotkit } = useCopilotKit();
  const [answers, setAnswers] = useState({});
  const open = agent.pendingInterrupts;

  // One run carries the answers to all of them.
  async function answer(id, given) {
    const all = { ...answers, [id]: given };
    setAnswers(all);
    if (!open.every(({ id }) => id in all)) return;
    const resume = open.map((one) => ({ interruptId: one.id, ...(hasExpired(one) ? CANCELLED : all[one.id]) }));
    await copilotkit.runAgent({ agent, resume });
    setAnswers({});
  }

  return open.map((interrupt) => {
    const Card = interrupt.reason === "tool_call" ? Approval : Question;
    const isAnswered = interrupt.id in answers;
    return (
      <fieldset className="question" key={interrupt.id} disabled={isAnswered || agent.isRunning}>
        <Card {...interrupt} messages={agent.messages} onAnswer={(given) => answer(interrupt.id, given)} />
        {isAnswered && <small>{agent.isRunning ? "Sending…" : "Goes with your other answers."}</small>}
        {!isAnswered && agent.messages.at(-1)?.role === "user" && <small>Your message is read after this answer.</small>}
      </fieldset>
    );
  });
}

function Approval({ message, toolCallId, messages, onAnswer }) {
  const call = messages.flatMap(({ toolCalls }) => toolCalls ?? []).find(({ id }) => id === toolCallId);
  // The second click of a double click could land on the next approval.
  const decide = (approved) => (click) => click.detail < 2 && onAnswer(resolved({ approved }));
  return (
    <>
      <p>{message} <code>{call?.function.arguments}</code></p>
      <button className="primary" onClick={decide(true)}>Approve</button>
      <button onClick={decide(false)}>Decline</button>
    </>
  );
}

// For a text or a number. Other types need a form of your own, made from `responseSchema`.
function Question({ message, metadata, responseSchema: schema, onAnswer }) {
  const isNumber = ["integer", "number"].includes(schema?.type);

  function submit(event) {
    event.preventDefault();
    const { value } = event.target.elements.answer;
    onAnswer(resolved(isNumber ? Number(value) : value));
  }

  return (
    <form onSubmit={submit}>
      <p>{message} <small>{metadata?.problem}</small></p>
      <input
        name="answer"
        aria-label="Answer"
        type={isNumber ? "number" : "text"}
        step={schema?.type === "integer" ? 1 : "any"}
        min={schema?.minimum}
        max={schema?.maximum}
        required
      />
      <button className="primary">Answer</button>
      <button type="button" onClick={() => onAnswer(CANCELLED)}>Cancel</button>
    </form>
  );
}
