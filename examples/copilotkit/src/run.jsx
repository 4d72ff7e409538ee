// For parts of a message, which CopilotKit draws again only when its text changes. One that subscribed
// to the agent by itself would miss a run that ends while it is being mounted.
import { createContext, use, useMemo } from "react";

const Run = createContext(null);

export function RunProvider({ agent, children }) {
  const { isRunning, pendingInterrupts } = agent;
  const run = useMemo(() => ({ agent }), [agent, isRunning, pendingInterrupts]);
  return <Run value={run}>{children}</Run>;
}

/** The agent. The caller is drawn again whenever a run starts or ends. */
export const useRunningAgent = () => use(Run).agent;
