// Follows the server's status by long polling, which browsers do not throttle in background tabs.

import { getJson, sleep } from "./api.js";

const HEARTBEAT_TIMEOUT_MS = 5000; // The server responds at least once a second.
const RETRY_DELAY_MS = 1000;
const listeners = new Set();

/** `status` is the last one received, and `lostSinceMs` is null while it is current. */
export const server = { status: null, lostSinceMs: null };

/** Call `listener` with the status now, and at each update or failed attempt until `signal` aborts. */
export function onStatus(listener, signal) {
  listeners.add(listener);
  signal?.addEventListener("abort", () => listeners.delete(listener));
  listener(server.status);
}

/**
 * Call `load` now and whenever the alarms have changed, one call at a time, until `signal` aborts.
 * `showError` receives the message of a failure, which is retried at the next status, or "" after a success.
 * Returns a function that requests another call.
 */
export function followAlarms(load, showError, signal) {
  let loadedRevision = null;
  let isLoading = false;
  const loadChanges = async () => {
    if (isLoading) return;
    isLoading = true;
    try {
      while (loadedRevision !== server.status.revision && !signal.aborted) {
        loadedRevision = server.status.revision;
        await load();
        showError("");
      }
    } catch (error) {
      loadedRevision = null;
      showError(error.message);
    }
    isLoading = false;
  };
  onStatus(loadChanges, signal);
  return () => {
    loadedRevision = null;
    loadChanges();
  };
}

export async function fetchStatus() {
  const revision = server.lostSinceMs === null ? (server.status?.revision ?? 0) : 0;
  server.status = await getJson("status", { revision }, HEARTBEAT_TIMEOUT_MS);
  server.lostSinceMs = null;
}

export async function followStatus() {
  for (let lastContactMs = Date.now(); ;) {
    try {
      await fetchStatus();
      lastContactMs = Date.now();
    } catch {
      server.lostSinceMs = lastContactMs;
    }
    // An exception in one listener must stop neither the others nor this loop.
    for (const listener of listeners) queueMicrotask(() => listener(server.status));
    if (server.lostSinceMs !== null) await sleep(RETRY_DELAY_MS);
  }
}
