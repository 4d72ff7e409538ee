import { basicCatalog } from "@copilotkit/a2ui-renderer";
import { CopilotKitProvider } from "@copilotkit/react-core/v2";
import "@copilotkit/react-core/v2/styles.css";
import { createRoot } from "react-dom/client";
// In your own app, save a copy from the server's /rejoin.js.
import { rejoiningFetch } from "../../../agui_trio/server/static/rejoin.js";
import { useThreadInAddress } from "./address.js";
import { Chat } from "./Chat.jsx";
import { cutShortNote } from "./CutShort.jsx";
import { outage } from "./notices.js";
import { Threads } from "./Threads.jsx";
import { Todos } from "./Todos.jsx";
import { widgetRenderer } from "./Widget.jsx";
import "./style.css";

const connection = JSON.parse(document.getElementById("connection").textContent);
const options = {
  a2ui: { catalog: basicCatalog }, // announcing a catalog is what turns A2UI on
  properties: { importHistory: false }, // or an open tab would bring a deleted thread back
  renderActivityMessages: [widgetRenderer],
  renderCustomMessages: [cutShortNote],
  enableInspector: false,
};

// CopilotKit calls the global fetch, and never reconnects by itself.
globalThis.fetch = rejoiningFetch(connection.runtimeUrl, { onOutage: outage.set });

function App() {
  const [threadId, openThread] = useThreadInAddress();
  return (
    <CopilotKitProvider {...connection} {...options}>
      <header className="phone-bar">
        <button popoverTarget="threads">Threads</button>
        <button popoverTarget="todos">To-dos</button>
      </header>
      <Threads current={threadId} onOpen={openThread} />
      <Chat key={threadId} threadId={threadId} />
      <Todos key={`todos of ${threadId}`} threadId={threadId} />
    </CopilotKitProvider>
  );
}

document.documentElement.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
createRoot(document.getElementById("root")).render(<App />);
