// Builds elements. Strings always become text nodes, so no name or note is ever parsed as HTML.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** Set attributes. A name such as "onclick" adds a listener, and false or null removes the attribute. */
export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

/** Replace the children of `element`. Nested arrays are flattened, and empty values are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function createElement(tag, attributes = {}, ...children) {
  return setChildren(setAttributes(document.createElement(tag), attributes), children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return setChildren(setAttributes(document.createElementNS(SVG_NAMESPACE, tag), attributes), children);
}

/** Return a select element for `options`, which are [value, label] pairs. */
export function createSelect(attributes, options, selectedValue) {
  return setOptions(createElement("select", attributes), options, selectedValue);
}

export function setOptions(select, options, selectedValue) {
  const createOption = ([value, label]) =>
    createElement("option", { value, selected: String(value) === String(selectedValue) }, label);
  return setChildren(select, options.map(createOption));
}

/** Return a function that calls `render` only with changed data, so that focus and selections survive. */
export function renderOnChange(render) {
  let previousJson;
  return (...data) => {
    const json = JSON.stringify(data);
    if (json !== previousJson) render(...data);
    previousJson = json;
  };
}

/** Call `actions[event.key]` for keys without a modifier, outside text fields and dialogs, until `signal`. */
export function bindShortcuts(actions, signal) {
  const handleKey = (event) => {
    const action = actions[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    const isTyping = event.target.closest("input:not([type=checkbox]), textarea, select, dialog");
    if (!action || isTyping || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey)
      return;
    event.preventDefault();
    action(event);
  };
  document.addEventListener("keydown", handleKey, { signal });
}
