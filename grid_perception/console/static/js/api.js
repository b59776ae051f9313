// Requests to the console's server.

import { _, getRequestedLanguage } from "./i18n.js";

const READ_TIMEOUT_MS = 20_000;
const WRITE_TIMEOUT_MS = 60_000; // The server waits 30 s for an alarm node's reply.

/** Dispatches "unauthorized" when a request needs a log-in. */
export const apiEvents = new EventTarget();

export class ApiError extends Error {
  /** `status` is 0 if there was no response. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function sendRequest(path, options, timeoutMs, readBody) {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), timeoutMs);
  const headers = { "Accept-Language": getRequestedLanguage(), "Content-Type": "application/json" };
  let response;
  try {
    response = await fetch(`api/${path}`, { ...options, headers, signal: controller.signal });
    if (response.ok) return await readBody(response);
  } catch {
    throw new ApiError(_("The console's server does not respond."), 0);
  } finally {
    clearTimeout(timer);
  }
  if (response.status === 401) apiEvents.dispatchEvent(new Event("unauthorized"));
  const { error } = await response.json().catch(() => ({}));
  throw new ApiError(error ?? `HTTP ${response.status} ${response.statusText}`, response.status);
}

export function getJson(path, query = {}, timeoutMs = READ_TIMEOUT_MS) {
  const parameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ""));
  return sendRequest(`${path}?${parameters}`, {}, timeoutMs, (response) => response.json());
}

export function sendJson(path, body, method = "POST") {
  return sendRequest(path, { method, body: JSON.stringify(body) }, WRITE_TIMEOUT_MS, (response) =>
    response.json(),
  );
}

export function getBlob(path) {
  return sendRequest(path, {}, 10 * WRITE_TIMEOUT_MS, (response) => response.blob());
}

export function getAlarmPath({ source, id }) {
  return `alarms/${source}/${encodeURIComponent(id)}`;
}

/** Return the URL of an alarm's evidence. `size` is "images" or "thumbnails". */
export function getImageUrl(alarm, size) {
  return `api/${getAlarmPath(alarm)}/${size}/${encodeURIComponent(alarm.picture)}`;
}

export function sleep(durationMs) {
  return new Promise((resolve) => setTimeout(resolve, durationMs));
}

/** Return the message for a failed action. Without a response, the server may still have executed it. */
export function describeFailure(error) {
  return `${error.status ? _("Not done.") : _("It may not have been done.")}\n${error.message}`;
}

/** Return the key by which URLs and selections refer to an alarm. */
export function getAlarmKey({ source, id }) {
  return `${source}/${id}`;
}

/** Return the `source` and `id` in an alarm's key, or null if `key` is null or malformed. */
export function parseAlarmKey(key) {
  const match = key?.match(/^(\d+)\/(.+)$/);
  return match ? { source: Number(match[1]), id: match[2] } : null;
}
