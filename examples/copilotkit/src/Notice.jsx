import { outage, problem } from "./notices.js";

export function Notice({ isReady, isRunning, onGiveUp }) {
  const isOut = outage.use();
  const words = problem.use();
  if (isOut && isRunning) {
    return (
      <p className="notice" role="status">
        The server is not answering. Trying again… <button onClick={onGiveUp}>Stop trying</button>
      </p>
    );
  }
  if (!words) return null;
  return (
    <p className="notice" role="alert">
      {isReady ? words : `Could not connect to the server. ${words}`}
      {isReady ? (
        <button onClick={() => problem.set(null)}>Dismiss</button>
      ) : (
        <button onClick={() => location.reload()}>Reload</button>
      )}
    </p>
  );
}
