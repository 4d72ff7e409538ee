// Shared state. The agent's changes arrive as deltas. Ours are stored at once, as JSON Patches.
import { useAgent, useCopilotKit, useFrontendTool } from "@copilotkit/react-core/v2";
import { startTransition, useActionState, useOptimistic, useRef } from "react";
import { z } from "zod";
import { attempt } from "./notices.js";
import { changeThread } from "./server.js";

const todosIn = (state) => (Array.isArray(state?.todos) ? state.todos : []);

// An edit is a change to the page's list, and the same change to the server's. During a run the
// server's delta may come first, so `apply` must do nothing the second time.
const adding = (todo) => ({
  apply: (todos) => (todos.some((one) => one?.id === todo.id) ? todos : [...todos, todo]),
  // The list is made only if there is none: another tab or the agent may just have made it.
  store: (patch) =>
    patch({ op: "add", path: "/todos/-", value: todo }).catch((error) => {
      if (error.status !== 409) throw error;
      return patch({ op: "add", path: "/todos", value: [todo] });
    }),
});

const ticking = (index, { text, done }) => ({
  apply: (todos) => todos.map((one, at) => (at === index ? { ...one, done: !done } : one)),
  store: (patch) =>
    patch({ op: "test", path: `/todos/${index}/text`, value: text }, { op: "add", path: `/todos/${index}/done`, value: !done }),
});

export function Todos({ threadId }) {
  const { agent, isReady } = useAgent();
  const { copilotkit } = useCopilotKit();
  const [todos, showUntilStored] = useOptimistic(todosIn(agent.state), (todos, edit) => edit.apply(todos));
  const [drawer, box] = [useRef(), useRef()];
  const save = (todos) => agent.setState({ ...agent.state, todos });
  const patch = (...delta) => changeThread(copilotkit, "PATCH", threadId, "/state", { delta });

  // React runs these one after another.
  const [, store, isStoring] = useActionState(async (_, edit) => {
    if (await attempt("The to-do was not saved.", () => edit.store(patch))) {
      if (agent.threadId === threadId) save(edit.apply(todosIn(agent.state)));
    } else {
      drawer.current?.hidePopover(); // it would cover the notice
      if (box.current) box.current.value ||= edit.typed ?? "";
    }
  });

  const make = (edit) =>
    startTransition(() => {
      showUntilStored(edit);
      store(edit);
    });

  function add(event) {
    event.preventDefault();
    const text = box.current.value;
    box.current.value = "";
    make({ ...adding({ id: crypto.randomUUID(), text, done: false }), typed: text });
  }

  // Lets a plain model edit the list too, with no state tools on the server.
  useFrontendTool(
    {
      name: "set_todos",
      description: "Replace the to-do list, which is `todos` in the shared state.",
      parameters: z.object({ todos: z.array(z.object({ text: z.string(), done: z.boolean() })) }),
      reconnectBehavior: "resume-pending",
      handler: async ({ todos }) => {
        save(todos); // it goes along with the tool's result
        return "Saved.";
      },
    },
    [agent],
  );

  return (
    <aside id="todos" popover="auto" ref={drawer} aria-busy={isStoring}>
      <h2>Shared to-do list</h2>
      <ul>
        {todos.map((todo, index) => (
          <li key={index}>
            <label>
              <input type="checkbox" checked={Boolean(todo?.done)} onChange={() => make(ticking(index, todo ?? {}))} />
              <span>{String(todo?.text)}</span>
            </label>
          </li>
        ))}
      </ul>
      <form onSubmit={add}>
        <input ref={box} aria-label="New to-do" placeholder="Add an item" disabled={!isReady} required />
      </form>
      <small>{isStoring ? "Saving…" : "You and the agent both edit this list."}</small>
    </aside>
  );
}
