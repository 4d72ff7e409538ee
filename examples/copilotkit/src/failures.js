// Tells the user of a run's failure, and keeps the page true to the server afterwards.
import { useAgent, useCopilotKit } from "@copilotkit/react-core/v2";
import { useEffect } from "react";
import { problem } from "./notices.js";

// Another tab has changed the thread.
const BEHIND = ["THREAD_DELETED", "ALREADY_ANSWERED", "UNKNOWN_INTERRUPT", "INTERRUPT_LAPSED", "INTERRUPT_UNANSWERED"];

function wordsFor(error) {
  if (error.message.includes("pending interrupt")) return "Answer the open question first.";
  return error.payload?.message ?? error.message;
}

export function useFailures() {
  const { agent, isReady } = useAgent({ updates: [] });
  const { copilotkit } = useCopilotKit();

  useEffect(() => {
    let isBehind = false;
    const errors = copilotkit.subscribe({
      onError({ error, code }) {
        // CopilotKit's check of the server, after a request that tells of its own failure.
        if (isReady && code === "runtime_info_fetch_failed") return;
        problem.set(wordsFor(error));
        isBehind = BEHIND.includes(error.code);
      },
    });
    const runs = agent.subscribe({
      onRunInitialized() {
        if (!isBehind) problem.set(null);
        isBehind = false;
      },
      // The server has taken the answers. The run's ending names any that are still open.
      onRunStartedEvent: () => void (agent.pendingInterrupts = []),
      onRunFinalized() {
        if (!isBehind) return;
        agent.pendingInterrupts = [];
        void copilotkit.connectAgent({ agent });
      },
    });
    return () => [errors, runs].forEach((subscription) => subscription.unsubscribe());
  }, [agent, isReady, copilotkit]);
}
