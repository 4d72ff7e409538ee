import { useAgent, useCopilotKit, useThreads } from "@copilotkit/react-core/v2";
import { useEffect, useRef } from "react";
import { attempt } from "./notices.js";
import { changeThread } from "./server.js";

export function Threads({ current, onOpen }) {
  const { agent } = useAgent();
  const { copilotkit } = useCopilotKit();
  const { threads, listError, hasMoreThreads, fetchMoreThreads, refetchThreads } = useThreads({ agentId: "default" });
  const drawer = useRef();

  // CopilotKit does not refresh the list by itself. A thread begins with a run, or with a to-do.
  const hasState = Object.keys(agent.state ?? {}).length > 0;
  useEffect(() => void (hasState && refetchThreads()), [hasState, refetchThreads]);
  useEffect(
    () => agent.subscribe({ onRunStartedEvent: refetchThreads, onRunErrorEvent: refetchThreads }).unsubscribe,
    [agent, refetchThreads],
  );

  function open(id) {
    drawer.current.hidePopover();
    onOpen(id);
  }

  async function change(failure, method, id, body) {
    const worked = await attempt(failure, () => changeThread(copilotkit, method, id, "", body));
    if (!worked) drawer.current.hidePopover(); // it would cover the notice
    refetchThreads();
    return worked;
  }

  async function rename({ id, name }) {
    const newName = prompt("Name of the thread", name ?? "");
    if (newName) await change("The thread was not renamed.", "PATCH", id, { name: newName });
  }

  async function remove({ id }) {
    if (!confirm("Delete this thread?")) return;
    if ((await change("The thread was not deleted.", "DELETE", id)) && id === current) onOpen();
  }

  return (
    <nav id="threads" popover="auto" ref={drawer}>
      <h1>agui_trio</h1>
      <button className="primary" onClick={() => open()}>New thread</button>
      <h2>Threads</h2>
      {copilotkit.threadEndpoints?.list === false && (
        <small>A list of threads needs a signed-in user. Start the server with <code>AGUI_API_KEYS=me:demo</code>.</small>
      )}
      {listError && <small>The list could not be loaded. <button onClick={refetchThreads}>Try again</button></small>}
      <ul>
        {threads.map((thread) => (
          <li key={thread.id} aria-current={thread.id === current}>
            <button className="name" onClick={() => open(thread.id)}>{thread.name ?? "Untitled"}</button>
            <button aria-label="Rename" title="Rename" onClick={() => rename(thread)}>✎</button>
            <button aria-label="Delete" title="Delete" onClick={() => remove(thread)}>✕</button>
          </li>
        ))}
      </ul>
      {hasMoreThreads && <button onClick={fetchMoreThreads}>More</button>}
    </nav>
  );
}
