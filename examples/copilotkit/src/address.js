// The thread's id lives in the address, so that a reload, Back and Forward all work.
import { useEffect, useState } from "react";
import { problem } from "./notices.js";

const addressOf = (threadId) => `?${new URLSearchParams({ thread: threadId })}`;

function threadInAddress() {
  const threadId = new URLSearchParams(location.search).get("thread") || crypto.randomUUID();
  history.replaceState(null, "", addressOf(threadId));
  return threadId;
}

export function useThreadInAddress() {
  const [threadId, setThreadId] = useState(threadInAddress);

  function follow() {
    problem.set(null);
    setThreadId(threadInAddress());
  }

  function open(id = crypto.randomUUID()) {
    if (id !== threadId) history.pushState(null, "", addressOf(id));
    follow();
  }

  useEffect(() => {
    addEventListener("popstate", follow);
    return () => removeEventListener("popstate", follow);
  }, []);
  return [threadId, open];
}
