import { basicCatalog } from "@copilotkit/a2ui-renderer";
import { CopilotKitProvider } from "@copilotkit/react-core/v2";
import "@copilotkit/react-core/v2/styles.css";
import { useState } from "react";
import { createRoot } from "react-dom/client";
import { rejoiningFetch } from "../../../agui_trio/server/static/rejoin.js";
import { Chat } from "./Chat.jsx";
import { Threads } from "./Threads.jsx";
import { Todos } from "./Todos.jsx";
import "./style.css";

const connection = JSON.parse(document.getElementById("connection").textContent);
const a2ui = { catalog: basicCatalog }; // announcing a catalog is what turns A2UI on

// CopilotKit calls the global fetch, and never reconnects by itself.
globalThis.fetch = rejoiningFetch(connection.runtimeUrl);

// The thread's id lives in the address, so a reload comes back to the same conversation.
function remembered(threadId = crypto.randomUUID()) {
  history.replaceState(null, "", `?${new URLSearchParams({ thread: threadId })}`);
  return threadId;
}

function App() {
  const [threadId, setThreadId] = useState(() =>
    remembered(new URLSearchParams(location.search).get("thread") || undefined),
  );
  return (
    <CopilotKitProvider {...connection} a2ui={a2ui} enableInspector={false}>
      <Threads current={threadId} onOpen={(id) => setThreadId(remembered(id))} />
      <Chat key={threadId} threadId={threadId} />
      <Todos />
    </CopilotKitProvider>
  );
}

document.documentElement.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
createRoot(document.getElementById("root")).render(<App />);
