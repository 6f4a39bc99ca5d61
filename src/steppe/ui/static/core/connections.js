// A browser opens six HTTP/1.1 connections to a host, for all its tabs together. So a hidden tab
// holds none open, a visible tab holds one, and more than three visible tabs take turns.

const MOST_HOLDERS = 3;

const tabs = new BroadcastChannel("steppe.connections");
const ownName = Math.random();
const laterHolders = new Set();
let lease = new AbortController();

tabs.onmessage = ({ data: name }) => {
  if (laterHolders.add(name).size >= MOST_HOLDERS) lease.abort();
};
document.addEventListener("visibilitychange", () => lease.abort());

/** The signal for a request that stays open. When it aborts, pause and then ask again. */
export function leased(signal) {
  if (lease.signal.aborted) lease = new AbortController();
  laterHolders.clear();
  tabs.postMessage(ownName);
  return AbortSignal.any([lease.signal, signal]);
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
