// Operator commands: their buttons, and the dialog that takes a note.

import { describeFailure, sendJson } from "../api.js";
import { createElement, createSelect } from "../dom.js";
import { _, formatCount, formatDuration } from "../i18n.js";
import { session } from "../session.js";
import { server } from "../status.js";
import { createButton, createErrorMessage, createField } from "../widgets.js";

export const SHORTCUTS_BY_ACTION = {
  acknowledge: "A",
  shelve: "S",
  out_of_service: "O",
  restore: "U",
  close: "C",
};
const SHELVE_DURATIONS_S = [900, 3600, 4 * 3600, 8 * 3600];
const DEFAULT_SHELVE_DURATION_S = 3600;
const MAX_LISTED_COUNT = 5;
const UNACKNOWLEDGED_STATES = ["unacknowledged", "returned_unacknowledged"];
const ANNUNCIATED_STATES = [...UNACKNOWLEDGED_STATES, "acknowledged"];
const STATES_BY_ACTION = {
  acknowledge: UNACKNOWLEDGED_STATES,
  shelve: [...ANNUNCIATED_STATES, "shelved"],
  out_of_service: [...ANNUNCIATED_STATES, "shelved"],
  restore: ["shelved", "out_of_service", "suppressed"],
  close: [...ANNUNCIATED_STATES, "shelved", "out_of_service", "suppressed"],
};

/** Return the label of an action, and the sentence that explains its effect. */
function describeAction(action) {
  return {
    acknowledge: [
      _("Acknowledge"),
      _("Records that you have seen it. It stays listed while the fault lasts."),
    ],
    shelve: [_("Shelve"), _("Silences it for a while. It returns by itself.")],
    out_of_service: [_("Out of service"), _("Silences it until somebody restores it, as for maintenance.")],
    restore: [_("Restore"), _("Ends its shelving, out-of-service state or rejection.")],
    close: [_("Close"), _("Declares the fault repaired. For a false alarm, reject it under Review.")],
  }[action];
}

export function isApplicable(action, alarm) {
  return STATES_BY_ACTION[action].includes(alarm.state);
}

/** Send a command for `alarms` as the operator saw them, and return the failures. */
export async function sendCommand(action, alarms, fields = {}) {
  const targets = alarms.map(({ source, id, version, member_count: memberCount }) => ({
    source,
    id,
    version,
    includes_flood: memberCount > 1,
  }));
  return (await sendJson("commands", { action, targets, user: session.name, ...fields })).failures;
}

/** Return a button for each action that applies to one of `alarms`, which calls `startAction`. */
export function createActionButtons(alarms, startAction) {
  return Object.entries(SHORTCUTS_BY_ACTION)
    .filter(([action]) => alarms.some((alarm) => isApplicable(action, alarm)))
    .map(([action, shortcut]) => {
      const options = { shortcut, class: action === "acknowledge" && "primary" };
      return createButton(describeAction(action)[0], () => startAction(action), options);
    });
}

function createDurationSelect(alarms) {
  const limitS = Math.min(...alarms.map((alarm) => server.status.sources[alarm.source].max_shelve_s));
  const durationsS = [...SHELVE_DURATIONS_S.filter((durationS) => durationS < limitS), limitS];
  const options = durationsS.map((durationS) => [durationS, formatDuration(1000 * durationS)]);
  return createSelect({}, options, Math.min(DEFAULT_SHELVE_DURATION_S, limitS));
}

function createTargetList(alarms) {
  const items = alarms
    .slice(0, MAX_LISTED_COUNT)
    .map((alarm) => createElement("li", {}, createElement("code", {}, alarm.id), alarm.message));
  const omittedCount = alarms.length - items.length;
  const remainder =
    omittedCount > 0 &&
    createElement("li", { class: "muted" }, _("and {count} more", { count: formatCount(omittedCount) }));
  return createElement("ul", { class: "target-list" }, items, remainder);
}

/** Ask for a note, and apply `action`. After a failure the dialog stays, with the alarms that failed. */
export function openCommandDialog(action, selectedAlarms, onSuccess) {
  let alarms = selectedAlarms.filter((alarm) => isApplicable(action, alarm));
  if (!alarms.length) return;
  const [label, explanation] = describeAction(action);
  const noteInput = createElement("input", { maxlength: 1000, autofocus: true, autocomplete: "off" });
  const durationSelect = action === "shelve" && createDurationSelect(alarms);
  const errorMessage = createErrorMessage();
  const submitButton = createElement("button", { class: "primary" }, label);
  let targetList = createTargetList(alarms);

  function keepFailedAlarms(failures) {
    const findAlarm = ({ source, id }) => alarms.find((alarm) => alarm.source === source && alarm.id === id);
    const summary = _("Not done for {failed} of {total}.", { failed: failures.length, total: alarms.length });
    const errors = [...new Set(failures.map(({ error }) => error))].slice(0, MAX_LISTED_COUNT);
    errorMessage.textContent = [alarms.length > 1 ? summary : _("Not done."), ...errors].join("\n");
    alarms = failures.map((failure) => ({ ...findAlarm(failure), version: failure.version }));
    targetList.replaceWith((targetList = createTargetList(alarms)));
  }

  async function submit(event) {
    event.preventDefault();
    submitButton.disabled = true;
    errorMessage.textContent = "";
    try {
      const failures = await sendCommand(action, alarms, {
        note: noteInput.value,
        duration_s: Number(durationSelect.value ?? 0),
      });
      if (failures.length) {
        keepFailedAlarms(failures);
      } else {
        dialog.close();
        onSuccess();
      }
    } catch (error) {
      errorMessage.textContent = describeFailure(error);
    }
    submitButton.disabled = false;
    if (errorMessage.textContent && !dialog.open) document.body.appendChild(dialog).showModal();
  }

  const dialog = createElement(
    "dialog",
    { "aria-label": label, onclose: () => dialog.open || dialog.remove() },
    createElement(
      "form",
      { onsubmit: submit },
      createElement("h2", {}, label),
      createElement("p", { class: "muted" }, explanation),
      targetList,
      durationSelect && createField(_("Duration"), durationSelect),
      createField(_("Note"), noteInput),
      errorMessage,
      createElement(
        "footer",
        {},
        createButton(_("Cancel"), () => dialog.close()),
        submitButton,
      ),
    ),
  );
  document.body.appendChild(dialog).showModal();
}
