// CopilotKit's runtime with its built-in agent, on its lightest host: Node's own HTTP server.
import { createServer } from "node:http";
import { BuiltInAgent, CopilotRuntime, defineTool, InMemoryAgentRunner } from "@copilotkit/runtime/v2";
import { createCopilotNodeListener } from "@copilotkit/runtime/v2/node";
import { z } from "zod";

const tools = Array.from({ length: 20 }, (_, number) =>
  defineTool({
    name: `look_up_${number}`,
    description: `Look a task up in register ${number}, and say how long it is.`,
    parameters: z.object({ task: z.string(), limit: z.number().optional(), exact: z.boolean().optional() }),
    execute: async ({ task }) => `${task.length} characters`,
  }),
);

const runtime = new CopilotRuntime({
  agents: {
    default: new BuiltInAgent({ model: "openai/mock" }),
    toolkit: new BuiltInAgent({ model: "openai/mock", tools, maxSteps: 25 }),
  },
  // By default it forgets all but a thread's last 100 runs, and could not replay a long one.
  runner: new InMemoryAgentRunner({ maxRunsPerThread: Infinity }),
});
createServer(createCopilotNodeListener({ runtime })).listen(Number(process.argv[2]), "127.0.0.1");
