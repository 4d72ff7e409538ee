import { CopilotChat, CopilotChatMessageView, CopilotChatView, useAgent, useConfigureSuggestions } from "@copilotkit/react-core/v2";
import { useFailures } from "./failures.js";
import { Interrupts } from "./Interrupts.jsx";
import { Notice } from "./Notice.jsx";
import { outage, problem } from "./notices.js";
import { usePageTools } from "./PageTools.jsx";
import { RunProvider } from "./run.jsx";
import { Send, useSending } from "./sending.js";
import { leaveStream } from "./server.js";
import { useToolCallRows } from "./ToolCall.jsx";

const STARTERS = [
  "Show hotels",
  "Split the bill",
  "Weather in Lisbon",
  "Color teal",
  "Todo: buy milk",
  "Confirm something with me",
  "Refund my order",
  "Tell a story",
];
const ATTACHMENTS = { enabled: true, onUploadFailed: ({ message }) => problem.set(message) };

export function Chat({ threadId }) {
  useFailures();
  usePageTools();
  useToolCallRows();
  useConfigureSuggestions({
    available: "before-first-message",
    suggestions: STARTERS.map((message) => ({ title: message, message })),
  });
  useConfigureSuggestions({
    available: "after-first-message",
    instructions: "Suggest what the user might ask next.",
    maxSuggestions: 3,
  });
  return <CopilotChat threadId={threadId} attachments={ATTACHMENTS} chatView={View} />;
}

// CopilotKit's own view, with our way of sending.
function View(props) {
  const { messages, attachments, isRunning, isConnecting, onInputChange, onRemoveAttachment } = props;
  const { agent, isReady } = useAgent({ updates: [] });
  const isOut = outage.use();
  const send = useSending({
    onSent: (draft) => draft.attachments.forEach(({ id }) => onRemoveAttachment(id)),
    onUnsent: (drafts) => onInputChange((typed) => [...drafts.map(({ text }) => text), typed].join("\n").trim()),
  });
  const isEmpty = messages.length === 0;
  const canSend = isReady && !(isConnecting && isEmpty) && attachments.every(({ status }) => status === "ready");

  async function giveUp() {
    await leaveStream(agent);
    problem.set("The server did not answer. Whatever it had already taken may still go on. Reload to see.");
  }

  return (
    <main aria-busy={isRunning || isConnecting}>
      <Notice isReady={isReady} isRunning={isRunning} onGiveUp={giveUp} />
      {isEmpty && isReady && !isConnecting && (
        <header className="welcome">
          <h2>What shall we try?</h2>
          <p>A stock CopilotKit app on a Python server. Reload whenever you like.</p>
        </header>
      )}
      <Send value={send}>
        <RunProvider agent={agent}>
          <CopilotChatView
            {...props}
            messageView={Messages}
            suggestions={agent.pendingInterrupts.length ? [] : props.suggestions}
            onSubmitMessage={canSend ? (text) => send(text, attachments) : undefined}
            onSelectSuggestion={({ message }) => send(message)}
            onStop={isOut && isRunning ? giveUp : props.onStop}
          />
        </RunProvider>
      </Send>
    </main>
  );
}

function Messages(props) {
  return (
    <>
      <CopilotChatMessageView {...props} />
      <Interrupts />
    </>
  );
}
