// What the page has to tell the user. It is kept outside React, since `fetch` has a part in it.
import { useSyncExternalStore } from "react";

function shared(value) {
  const listeners = new Set();
  const subscribe = (listener) => {
    listeners.add(listener);
    return () => listeners.delete(listener);
  };
  return {
    use: () => useSyncExternalStore(subscribe, () => value),
    set(next) {
      value = next;
      listeners.forEach((listener) => listener());
    },
  };
}

/** Why the last thing failed. The next attempt at anything clears it. */
export const problem = shared(null);

/** Whether a request is being repeated because the server does not answer. */
export const outage = shared(false);

/** Returns whether `action` worked. If not, the user is told `failure`, and the cause. */
export async function attempt(failure, action) {
  problem.set(null);
  try {
    await action();
    return true;
  } catch (error) {
    problem.set(`${failure} ${error.message}`);
    return false;
  }
}
