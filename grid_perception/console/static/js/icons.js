// Line icons on a 20 x 20 grid, and the symbols of priorities and results, each with a shape of its own.

import { createSvgElement } from "./dom.js";

const SPEAKER_PATH = "M3 8v4h3l4 3.5v-11L6 8z";
const ICON_PATHS = {
  alarms: "M4 14.5h12c-1.3-1.3-1.5-3-1.5-6a4.5 4.5 0 0 0-9 0c0 3-.2 4.7-1.5 6zM8.5 17h3",
  live: "M2.5 5.5h10v9h-10zM12.5 9l5-2.5v7l-5-2.5",
  site: "M2.5 5l5-2 5 2 5-2v12l-5 2-5-2-5 2zM7.5 3v12M12.5 5v12",
  review: "M3 7V3h4M13 3h4v4M17 13v4h-4M7 17H3v-4M7 10l2.2 2.2L13.2 8",
  check: "M4 10.5l4 4 8-9",
  close: "M5 5l10 10M15 5L5 15",
  plus: "M10 4v12M4 10h12",
  minus: "M4 10h12",
  fit: "M3 7V3h4M13 3h4v4M17 13v4h-4M7 17H3v-4",
  target: "M10 2v4M10 14v4M2 10h4M14 10h4M10 4.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11z",
  previous: "M12 4l-6 6 6 6",
  next: "M8 4l6 6-6 6",
  download: "M10 3v10M6 9.5l4 4 4-4M4 17h12",
  sound: `${SPEAKER_PATH}M13 7.5a3.5 3.5 0 0 1 0 5M15 5a7 7 0 0 1 0 10`,
  muted: `${SPEAKER_PATH}M13.5 8l4 4M17.5 8l-4 4`,
  theme: "M16.5 12A7 7 0 0 1 8 3.5a7 7 0 1 0 8.5 8.5z",
  logout: "M8 3H4v14h4M8 10h9M13.5 6.5L17 10l-3.5 3.5",
  warning: "M10 3l8 14H2zM10 8v4M10 14.5v.1",
  info: "M10 2.5a7.5 7.5 0 1 0 0 15 7.5 7.5 0 0 0 0-15zM10 9v5M10 6.5v.1",
  image: "M3 4h14v12H3zM3 13l4-4 4 4 2-2 4 4",
  stack: "M10 3l8 4-8 4-8-4zM2 10.5l8 4 8-4M2 14l8 4 8-4",
};

const SQUARE_PATH = "M-9-9H9V9H-9z";
const TRIANGLE_PATH = "M0-10.5L11 9H-11z";
const DIAMOND_PATH = "M0-11L11 0 0 11-11 0z";
const CIRCLE_PATH = "M0-9a9 9 0 1 0 0 18A9 9 0 0 0 0-9z";
// The outline, the character inside it, and that character's vertical offset.
const SYMBOLS = {
  high: [SQUARE_PATH, "1", 0],
  medium: [TRIANGLE_PATH, "2", 2.5],
  low: [DIAMOND_PATH, "3", 0],
  abnormal: [SQUARE_PATH, "!", 0],
  unverified: [TRIANGLE_PATH, "?", 2.5],
  not_seen: [CIRCLE_PATH, "–", -0.5],
  normal: [CIRCLE_PATH, "✓", 0],
  warning: [TRIANGLE_PATH, "!", 2.5],
};

export function createIcon(name) {
  const path = createSvgElement("path", { d: ICON_PATHS[name] });
  return createSvgElement("svg", { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" }, path);
}

/** Return the symbol of a priority or a result as an SVG group, centred on the origin. */
export function createSymbolGroup(name) {
  const [d, character, y] = SYMBOLS[name];
  const children = [createSvgElement("path", { d }), createSvgElement("text", { y }, character)];
  return createSvgElement("g", { class: `symbol ${name}` }, children);
}

/** Return a symbol as an inline image. Without a `label`, it is decorative. */
export function createSymbol(name, label) {
  const accessibility = label ? { role: "img", "aria-label": label } : { "aria-hidden": "true" };
  const title = label && createSvgElement("title", {}, label);
  const attributes = { class: "symbol-image", viewBox: "-12 -12 24 24", ...accessibility };
  return createSvgElement("svg", attributes, title, createSymbolGroup(name));
}
