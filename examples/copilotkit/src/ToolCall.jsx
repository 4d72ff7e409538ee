// CopilotKit's own row says "Done" for any call with a result, and "Stopped" for one that waits.
import { useDefaultRenderTool } from "@copilotkit/react-core/v2";
import { useRunningAgent } from "./run.jsx";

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

function statusOf(callId, { messages, isRunning, pendingInterrupts }, isInPage) {
  const result = messages.find(({ role, toolCallId }) => role === "tool" && toolCallId === callId);
  if (result) {
    const code = result.metadata?.error ?? result.error;
    return code ? (OUTCOMES[code] ?? "Failed") : "Done";
  }
  if (pendingInterrupts.some(({ toolCallId }) => toolCallId === callId)) return "Waiting for you";
  if (pendingInterrupts.length) return "Waiting";
  return isInPage || (isRunning && !isPassedOver(messages, callId)) ? "Running" : "No result";
}

function ToolCall({ name, toolCallId, parameters, status, result }) {
  const shown = statusOf(toolCallId, useRunningAgent(), status === "executing");
  return (
    <details className="call" data-status={shown}>
      <summary><code>{name}</code> <span>{shown}</span></summary>
      <pre>{JSON.stringify(parameters, null, 2)}</pre>
      {result && <pre>{result}</pre>}
    </details>
  );
}
