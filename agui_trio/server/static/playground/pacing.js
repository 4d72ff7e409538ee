// Keeps work in step with a stream that may be much faster.

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function oncePerFrame(draw) {
  let frame = null;
  return () => {
    frame ??= requestAnimationFrame(() => {
      frame = null;
      draw();
    });
  };
}

/** Calls that come while `load` is at work add up to one more, after a pause. */
export function oneAtATime(load) {
  let [isLoading, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isLoading) return;
    isLoading = true;
    try {
      while (isWanted) {
        isWanted = false;
        await load();
        await sleep(100);
      }
    } finally {
      isLoading = false;
    }
  };
}
