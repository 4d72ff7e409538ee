// MCP Apps work in a stock app too, but there a widget's requests go through the chat's agent: they
// wait for its reply, and fail while a question is open. So each widget gets an agent of its own.
import { MCPAppsActivityContentSchema, MCPAppsActivityRenderer, MCPAppsActivityType } from "@copilotkit/react-core/v2";
import { use, useMemo, useRef } from "react";
import { Send } from "./sending.js";

function agentForWidget(chatAgent, send) {
  const agent = chatAgent.clone();
  const run = agent.runAgent.bind(agent);
  return Object.assign(agent, {
    agentId: "widget",
    runtimeAgentId: chatAgent.agentId,
    messages: [],
    pendingInterrupts: [],
    // A message from the widget is sent as if the user had typed it, which also starts its run.
    addMessage: ({ content }) => send(content),
    runAgent: async (input) => (input.forwardedProps.__proxiedMCPRequest ? run(input) : { newMessages: [] }),
  });
}

function Widget({ agent: chatAgent, ...props }) {
  const send = useRef();
  send.current = use(Send);
  const agent = useMemo(() => agentForWidget(chatAgent, (text) => send.current(text)), [chatAgent]);
  return <div className="widget"><MCPAppsActivityRenderer {...props} agent={agent} /></div>;
}

export const widgetRenderer = { activityType: MCPAppsActivityType, content: MCPAppsActivityContentSchema, render: Widget };
