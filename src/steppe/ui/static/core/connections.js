// A browser opens six HTTP/1.1 connections to a host, for all its tabs together. So a hidden tab
// holds none open, and a tab whose request seems stuck in the queue asks the others to let go.

const QUEUED_MS = 400;

const tabs = new BroadcastChannel("steppe.connections");
let lease = new AbortController();

function letGo() {
  lease.abort();
  lease = new AbortController();
}

tabs.onmessage = letGo;
document.addEventListener("visibilitychange", letGo);

/** The signal for a request that stays open. When it aborts, pause and then ask again. */
export function leased(...signals) {
  return AbortSignal.any([lease.signal, ...signals]);
}

export function askForRoomIfSlow(answer) {
  const timer = setTimeout(() => tabs.postMessage("let go"), QUEUED_MS);
  const stop = () => clearTimeout(timer);
  answer.then(stop, stop);
}

/** Waits this long, and then until the tab is visible. The signal ends either wait. */
export async function pause(milliseconds, signal) {
  if (signal.aborted) return;
  const over = new AbortController();
  const until = { signal: over.signal };
  await new Promise((resume) => {
    signal.addEventListener("abort", resume, until);
    setTimeout(() => {
      if (document.hidden) document.addEventListener("visibilitychange", resume, until);
      else resume();
    }, milliseconds);
  });
  over.abort();
}
