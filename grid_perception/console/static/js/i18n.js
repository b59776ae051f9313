// Translation with the server's gettext catalogues, and the formatting of times.

const SECOND_MS = 1000;
const YEAR_MS = 365 * 86400 * SECOND_MS;

export const catalog = { language: "en", languages: {}, messages: {}, identifiers: {} };

export function getRequestedLanguage() {
  return localStorage.getItem("language") ?? navigator.languages.join(",");
}

/** Translate `message`, and fill its {placeholders} from `values`. */
export function _(message, values = {}) {
  return (catalog.messages[message] ?? message).replace(/\{(\w+)\}/g, (match, name) => values[name] ?? match);
}

/** Return the label of a class, alarm kind, state, priority, event or result. */
export function translateIdentifier(identifier) {
  const label = Object.hasOwn(catalog.identifiers, identifier) ? catalog.identifiers[identifier] : identifier;
  return label.replaceAll("_", " ").replace(/^./, (letter) => letter.toUpperCase());
}

export function formatCount(count) {
  return count.toLocaleString("en");
}

/** Return a time in the browser's time zone, or the seconds into a video or a simulation. */
export function formatTime(timeMs) {
  if (timeMs < YEAR_MS) return _("at {seconds} s", { seconds: (timeMs / SECOND_MS).toFixed(1) });
  return new Date(timeMs).toLocaleString("sv"); // This locale has ISO 8601's order.
}

export function formatDuration(durationMs) {
  const seconds = Math.max(0, Math.floor(durationMs / SECOND_MS));
  if (seconds < 60) return _("{count} s", { count: seconds });
  if (seconds < 3600) return _("{count} min", { count: Math.floor(seconds / 60) });
  if (seconds < 2 * 86400) return _("{count} h", { count: Math.floor(seconds / 3600) });
  return _("{count} d", { count: Math.floor(seconds / 86400) });
}

export function formatAge(timeMs, nowMs) {
  return timeMs < YEAR_MS ? formatTime(timeMs) : formatDuration(nowMs - timeMs);
}
