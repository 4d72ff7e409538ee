// The server marks a message that a stop or a failure cut off.
import { useRunningAgent } from "./run.jsx";

function CutShort({ message, position }) {
  const { messages } = useRunningAgent();
  const isCutShort = position === "after" && messages.findLast(({ id }) => id === message.id)?.metadata?.cutShort;
  return isCutShort ? <small className="cut-short">This reply was cut short.</small> : null;
}

export const cutShortNote = { render: CutShort };
