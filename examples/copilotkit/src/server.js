// Requests that CopilotKit has no call for, or whose refusals it reduces to a status.

/** Throws the server's own words, with their `status`. */
export async function changeThread(copilotkit, method, threadId, path = "", body = {}) {
  const url = `${copilotkit.runtimeUrl}/threads/${encodeURIComponent(threadId)}${path}`;
  const options = {
    method,
    headers: { "Content-Type": "application/json" },
    credentials: copilotkit.credentials,
    body: JSON.stringify({ agentId: "default", ...body }),
  };
  // The provider's own fetch adds its headers, and knows single-URL mode.
  const response = await copilotkit.ɵruntimeFetch(url, options).catch(() => null);
  if (response?.ok) return;
  const refusal = await response?.json().catch(() => null);
  throw Object.assign(new Error(refusal?.message ?? "The server did not answer."), { status: response?.status });
}

/** Stop reading the agent's stream, and stop repeating its request. The run is not stopped. */
export async function leaveStream(agent) {
  const request = agent.abortController;
  await agent.detachActiveRun();
  request.abort();
}
