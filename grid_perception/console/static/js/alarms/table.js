// The table of alarms. A row is rebuilt only when its alarm changes, so focus and thumbnails survive.

import { getAlarmKey, getImageUrl } from "../api.js";
import { createElement, setAttributes, setChildren } from "../dom.js";
import { _, formatAge, formatCount, formatTime, translateIdentifier } from "../i18n.js";
import { createIcon, createSymbol } from "../icons.js";
import { isOperator } from "../session.js";
import { server } from "../status.js";
import { createIconButton, loadImage } from "../widgets.js";
import { isApplicable } from "./commands.js";

export function isFlood(alarm) {
  return alarm.member_count > 1;
}

export function formatState(alarm) {
  const labels = {
    normal: _("Closed"),
    suppressed: _("Rejected"),
    returned_unacknowledged: _("Returned to normal"),
  };
  return labels[alarm.state] ?? translateIdentifier(alarm.state);
}

function createThumbnail(alarm) {
  const container = createElement(
    "span",
    { class: "thumbnail" },
    createIcon(isFlood(alarm) ? "stack" : "image"),
  );
  if (alarm.picture && !isFlood(alarm)) {
    const image = createElement("img", {
      alt: "",
      loading: "lazy",
      onload: () => image.classList.add("is-loaded"),
    });
    container.append(loadImage(image, "src", getImageUrl(alarm, "thumbnails")));
  }
  return container;
}

function describeAlarm(alarm) {
  const { sources } = server.status;
  const sourceName = sources.length > 1 && sources[alarm.source].name;
  if (isFlood(alarm)) {
    const title = _("{count} more: {kind}", {
      count: formatCount(alarm.member_count),
      kind: translateIdentifier(alarm.kind),
    });
    return [title, [sourceName, _("Alarm flood. Open it to list them.")]];
  }
  const certainty = alarm.verdict === "confirmed" ? _("Confirmed") : !alarm.confirmed && _("Unconfirmed");
  return [alarm.message, [sourceName, alarm.id, certainty, alarm.note]];
}

export class AlarmTable {
  #rowsByKey = new Map();
  #body = createElement("tbody");
  #selectAllInput;
  #handlers;

  /** `handlers` has `open(alarm)`, `select(alarms, isSelected)` and `acknowledge(alarm)`. */
  constructor(handlers) {
    this.#handlers = handlers;
    const selectAll = (event) => handlers.select(this.#listSelectableAlarms(), event.target.checked);
    this.#selectAllInput = createElement("input", {
      type: "checkbox",
      "aria-label": _("Select all on this page"),
      onchange: selectAll,
    });
    const headings = {
      select: isOperator() && this.#selectAllInput,
      priority: createElement("span", { class: "visually-hidden" }, _("Priority")),
      alarm: _("Alarm"),
      location: _("Location"),
      state: _("State"),
      age: _("Age"),
      action: createElement("span", { class: "visually-hidden" }, _("Acknowledge")),
    };
    const cells = Object.entries(headings).map(([name, content]) =>
      createElement("th", { class: name, scope: "col" }, content),
    );
    const head = createElement("thead", {}, createElement("tr", {}, cells));
    this.element = createElement("table", { class: "alarm-table" }, head, this.#body);
  }

  setAlarms(alarms) {
    const focusedElement = document.activeElement;
    const focusedKey = this.focusedAlarm && getAlarmKey(this.focusedAlarm);
    const focusedIndex = focusedElement.closest("tr")?.sectionRowIndex;
    const previousRows = this.#rowsByKey;
    this.#rowsByKey = new Map();
    for (const alarm of alarms) {
      const previous = previousRows.get(getAlarmKey(alarm));
      const isUnchanged = previous && JSON.stringify(previous.alarm) === JSON.stringify(alarm);
      this.#rowsByKey.set(getAlarmKey(alarm), isUnchanged ? previous : this.#createRow(alarm));
    }
    const elements = [...this.#rowsByKey.values()].map((row) => row.element);
    if (
      elements.length !== this.#body.rows.length ||
      elements.some((element, index) => element !== this.#body.rows[index])
    ) {
      setChildren(this.#body, elements);
    }
    if (focusedKey) {
      const row =
        this.#rowsByKey.get(focusedKey)?.element ?? elements[Math.min(focusedIndex, elements.length - 1)];
      (focusedElement.isConnected ? focusedElement : row?.querySelector(".alarm-link"))?.focus({
        preventScroll: true,
      });
    }
    this.updateAges();
  }

  /** Mark the rows whose keys are in the map `selection`, and the row whose detail is shown. */
  markRows(selection, openKey) {
    for (const [key, { element, checkbox }] of this.#rowsByKey) {
      setAttributes(element, {
        "data-selected": selection.has(key),
        "aria-current": key === openKey && "true",
      });
      if (checkbox) checkbox.checked = selection.has(key);
    }
    const states = this.#listSelectableAlarms().map((alarm) => selection.has(getAlarmKey(alarm)));
    this.#selectAllInput.checked = states.length > 0 && states.every(Boolean);
    this.#selectAllInput.indeterminate = !this.#selectAllInput.checked && states.some(Boolean);
  }

  updateAges() {
    for (const { alarm, ageCell } of this.#rowsByKey.values()) {
      const age = formatAge(alarm.raised_ms, server.status.time_ms);
      if (ageCell.textContent !== age) ageCell.textContent = age;
    }
  }

  get focusedAlarm() {
    return [...this.#rowsByKey.values()].find(({ element }) => element.contains(document.activeElement))
      ?.alarm;
  }

  /** Focus the row `step` rows below the focused one, or the first row. */
  moveFocus(step) {
    const index = this.focusedAlarm ? document.activeElement.closest("tr").sectionRowIndex + step : 0;
    this.#body.rows[index]?.querySelector(".alarm-link").focus();
  }

  #listSelectableAlarms() {
    return [...this.#rowsByKey.values()].filter((row) => row.checkbox).map((row) => row.alarm);
  }

  #createRow(alarm) {
    const { open, select, acknowledge } = this.#handlers;
    const [title, details] = describeAlarm(alarm);
    const name = isFlood(alarm) ? title : alarm.id;
    const checkbox =
      isOperator() &&
      !isFlood(alarm) &&
      alarm.state !== "normal" &&
      createElement("input", {
        type: "checkbox",
        "aria-label": _("Select {name}", { name }),
        onchange: () => select([alarm], checkbox.checked),
      });
    const acknowledgeButton =
      isOperator() &&
      isApplicable("acknowledge", alarm) &&
      // The second click of a double click would reach the alarm that has moved into this row.
      createIconButton(
        "check",
        _("Acknowledge {name}", { name }),
        (event) => event.detail < 2 && acknowledge(alarm),
      );
    const stateDetail = alarm.shelved_until_ms
      ? _("until {time}", { time: formatTime(alarm.shelved_until_ms).slice(5, 16) })
      : alarm.user;
    const text = [
      createElement("strong", {}, title),
      createElement("small", {}, details.filter(Boolean).join(" · ")),
    ];
    const ageCell = createElement("td", { class: "age", title: formatTime(alarm.raised_ms) });
    const element = createElement(
      "tr",
      {
        "data-state": alarm.state,
        "data-priority": alarm.priority,
        onclick: (event) => event.target.closest(".select, .action") || open(alarm),
      },
      createElement("td", { class: "select" }, checkbox && createElement("label", {}, checkbox)),
      createElement(
        "td",
        { class: "priority" },
        createSymbol(alarm.priority, translateIdentifier(alarm.priority)),
      ),
      createElement(
        "td",
        { class: "alarm" },
        createElement(
          "button",
          { class: "alarm-link" },
          createThumbnail(alarm),
          createElement("span", {}, text),
        ),
      ),
      createElement(
        "td",
        { class: "location" },
        createElement("span", {}, !isFlood(alarm) && alarm.location),
      ),
      createElement(
        "td",
        { class: "state" },
        formatState(alarm),
        !isFlood(alarm) && alarm.state !== "unacknowledged" && createElement("small", {}, stateDetail),
      ),
      ageCell,
      createElement("td", { class: "action" }, acknowledgeButton),
    );
    return { alarm, element, checkbox, ageCell };
  }
}
