// Tools that run in the page.
import { useFrontendTool, useHumanInTheLoop } from "@copilotkit/react-core/v2";
import { z } from "zod";
import { useRunningAgent } from "./run.jsx";
import { isPassedOver } from "./ToolCall.jsx";

export function usePageTools() {
  useFrontendTool({
    name: "set_color",
    description: "Set the page's accent color to a CSS color.",
    parameters: z.object({ color: z.string() }),
    // Also run a call that was made during a reload. Two tabs may both run it, which does no harm here.
    reconnectBehavior: "resume-pending",
    handler: async ({ color }) => {
      if (!CSS.supports("color", color)) return `Error: ${color} is not a CSS color.`;
      document.documentElement.style.setProperty("--brand", color);
      return `The accent color is now ${color}.`;
    },
  });
  useHumanInTheLoop({
    name: "confirm",
    description: "Ask the user a yes-or-no question, and wait for the answer.",
    parameters: z.object({ question: z.string() }),
    render: Confirmation,
  });
}

function Confirmation({ toolCallId, args, result, respond }) {
  const { messages } = useRunningAgent();
  const isOpen = respond && !isPassedOver(messages, toolCallId);
  return (
    <div className="question">
      <p>{args.question}</p>
      {isOpen ? (
        <>
          <button className="primary" onClick={() => respond("Yes")}>Yes</button>
          <button onClick={() => respond("No")}>No</button>
        </>
      ) : (
        <small>{result ?? "Not answered"}</small>
      )}
    </div>
  );
}
