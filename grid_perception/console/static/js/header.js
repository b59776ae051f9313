// The bar at the top of every screen: navigation, the alarm summary and the operator's controls.

import { createElement, renderOnChange, setAttributes, setChildren } from "./dom.js";
import { createHorn } from "./horn.js";
import { _, formatCount, translateIdentifier } from "./i18n.js";
import { createIcon, createSymbol } from "./icons.js";
import { createLanguageSelect, createThemeButton } from "./preferences.js";
import { isOperator, logOut, session, setOperatorName } from "./session.js";
import { onStatus, server } from "./status.js";
import { createIconButton } from "./widgets.js";

export const PRIORITIES = ["high", "medium", "low"];

function createPriorityCounter(priority, activeCount = 0, unacknowledgedCount = 0) {
  const values = {
    priority: translateIdentifier(priority),
    active: activeCount,
    unacknowledged: unacknowledgedCount,
  };
  const label = _("{priority} priority: {active} active, {unacknowledged} unacknowledged", values);
  const emphasis = unacknowledgedCount ? "is-unacknowledged" : activeCount ? "" : "is-inactive";
  const attributes = {
    class: `counter ${emphasis}`,
    href: `#/alarms?priority=${priority}`,
    title: label,
    "aria-label": label,
  };
  return createElement(
    "a",
    attributes,
    createSymbol(priority),
    createElement("small", {}, values.priority),
    createElement("span", {}, formatCount(activeCount)),
  );
}

function createIdentity() {
  if (!session.has_accounts) {
    const label = _("Your name, for the journal");
    const oninput = (event) => setOperatorName(event.target.value);
    const attributes = {
      class: "operator-name",
      value: session.name,
      maxlength: 64,
      placeholder: _("Name"),
      oninput,
    };
    return createElement("input", { ...attributes, title: label, "aria-label": label });
  }
  const role = createElement("small", {}, isOperator() ? _("Operator") : _("Viewer"));
  return [
    createElement("span", { class: "account" }, session.name, role),
    createIconButton("logout", _("Log out"), logOut),
  ];
}

/** Return the header for `screens`, and a function that marks one of them as current. */
export function createHeader(screens) {
  const reviewCount = createElement("span", { class: "badge" });
  const links = Object.entries(screens).map(([name, { title }]) =>
    createElement("a", { href: `#/${name}` }, createIcon(name), title, name === "review" && reviewCount),
  );
  const summary = createElement("div", { class: "alarm-summary" });
  const renderSummary = renderOnChange((active, unacknowledged, findingCount, isConnected) => {
    setChildren(
      summary,
      PRIORITIES.map((name) => createPriorityCounter(name, active[name], unacknowledged[name])),
    );
    reviewCount.textContent = findingCount ? formatCount(findingCount) : "";
    const totalCount = Object.values(unacknowledged).reduce((sum, count) => sum + count, 0);
    const tabStatus = isConnected ? totalCount : _("Connection lost");
    document.title = tabStatus ? `(${tabStatus}) Grid Perception` : "Grid Perception";
  });
  onStatus((status) =>
    renderSummary(status.active, status.unacknowledged, status.review_count, server.lostSinceMs === null),
  );

  const element = createElement(
    "header",
    { class: "top-bar" },
    createElement(
      "h1",
      {},
      createElement("img", { src: "icon.svg", alt: "" }),
      createElement("span", {}, "Grid Perception"),
    ),
    createElement("nav", {}, links),
    summary,
    createElement(
      "div",
      { class: "user-controls" },
      createHorn(),
      createThemeButton(),
      createLanguageSelect(),
      createIdentity(),
    ),
  );
  const markScreen = (name) => {
    for (const link of links) setAttributes(link, { "aria-current": link.hash === `#/${name}` && "page" });
  };
  return { element, markScreen };
}
