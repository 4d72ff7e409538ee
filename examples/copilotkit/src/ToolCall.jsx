// CopilotKit's own row says "Done" for any call with a result, and "Stopped" for one that waits.
import { UseAgentUpdate, useAgent, useDefaultRenderTool } from "@copilotkit/react-core/v2";

// By the code that the server puts in a failed result's metadata.
const OUTCOMES = { DECLINED: "Declined", CANCELLED: "Cancelled", EXPIRED: "Expired", NO_RESULT: "No result" };

export function useToolCallRows() {
  useDefaultRenderTool({ render: (call) => <ToolCall {...call} /> });
}

/** Whether the user has spoken since that call. */
export function isPassedOver(messages, callId) {
  const last = messages.findLast(({ role, toolCalls }) => role === "user" || toolCalls?.some(({ id }) => id === callId));
  return last?.role === "user";
}

function statusOf(agent, callId, isInPage) {
  const result = agent.messages.find(({ role, toolCallId }) => role === "tool" && toolCallId === callId);
  if (result) {
    const code = result.metadata?.error ?? result.error;
    return code ? (OUTCOMES[code] ?? "Failed") : "Done";
  }
  if (agent.pendingInterrupts.some(({ toolCallId }) => toolCallId === callId)) return "Waiting for you";
  if (agent.pendingInterrupts.length) return "Waiting";
  return agent.isRunning || isInPage ? "Running" : "No result";
}

function ToolCall({ name, toolCallId, parameters, status, result }) {
  const { agent } = useAgent({ updates: [UseAgentUpdate.OnRunStatusChanged] });
  const shown = statusOf(agent, toolCallId, status === "executing");
  return (
    <details className="call" data-status={shown}>
      <summary><code>{name}</code> <span>{shown}</span></summary>
      <pre>{JSON.stringify(parameters, null, 2)}</pre>
      {result && <pre>{result}</pre>}
    </details>
  );
}
