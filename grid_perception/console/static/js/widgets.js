// Small elements that several screens share.

import { createElement } from "./dom.js";
import { createIcon } from "./icons.js";

const MAX_IMAGE_RETRY_COUNT = 6;

/** Return a button. `options` are an `icon`, a `shortcut` key to display, and further attributes. */
export function createButton(label, onclick, { icon, shortcut, ...attributes } = {}) {
  return createElement(
    "button",
    { type: "button", onclick, "aria-keyshortcuts": shortcut, ...attributes },
    icon && createIcon(icon),
    createElement("span", {}, label),
    shortcut && createElement("kbd", { "aria-hidden": "true" }, shortcut),
  );
}

export function createIconButton(icon, label, onclick, attributes = {}) {
  const buttonAttributes = {
    type: "button",
    class: "icon-button",
    title: label,
    "aria-label": label,
    onclick,
  };
  return createElement("button", { ...buttonAttributes, ...attributes }, createIcon(icon));
}

export function createField(label, control) {
  return createElement("label", { class: "field" }, createElement("span", {}, label), control);
}

/** Return an element that is hidden while it has no text, and that screen readers announce. */
export function createErrorMessage() {
  return createElement("p", { class: "error-message", role: "alert" });
}

export function createEmptyState(icon, title, explanation) {
  const children = [createIcon(icon), createElement("h2", {}, title), createElement("p", {}, explanation)];
  return createElement("div", { class: "empty-state" }, children);
}

/** Return a description list of the [term, value] pairs that have a value. */
export function createFactList(facts) {
  const createFact = ([term, value]) => [createElement("dt", {}, term), createElement("dd", {}, value)];
  return createElement("dl", { class: "facts" }, facts.filter(([, value]) => value).map(createFact));
}

/** Load `url` into an img or SVG image, with retries, since an image is stored shortly after its alarm. */
export function loadImage(element, attributeName, url) {
  let retryCount = 0;
  element.addEventListener("error", () => {
    if (retryCount === MAX_IMAGE_RETRY_COUNT) return;
    const retry = () =>
      element.isConnected && element.setAttribute(attributeName, `${url}?retry=${retryCount}`);
    setTimeout(retry, 500 * 2 ** retryCount++);
  });
  element.setAttribute(attributeName, url);
  return element;
}
