// The detail panel of one alarm: its evidence, facts and history.

import { getAlarmKey } from "../api.js";
import { createBox } from "../boxes.js";
import { createElement, renderOnChange, setChildren } from "../dom.js";
import { createEvidenceView } from "../evidence.js";
import { _, formatTime, translateIdentifier } from "../i18n.js";
import { createSymbol } from "../icons.js";
import { isOperator } from "../session.js";
import { server } from "../status.js";
import { createFactList, createIconButton } from "../widgets.js";
import { createActionButtons } from "./commands.js";
import { createDial } from "./dial.js";
import { formatState } from "./table.js";

function createAlarmLink(source, id) {
  return (
    id &&
    createElement(
      "a",
      { href: `#/alarms?${new URLSearchParams({ alarm: getAlarmKey({ source, id }) })}` },
      id,
    )
  );
}

function listFacts(alarm) {
  const { evidence } = alarm;
  const { sources } = server.status;
  return [
    [_("Location"), alarm.location],
    [_("Position"), alarm.coordinates],
    [_("Raised"), formatTime(alarm.raised_ms)],
    [_("Shelved until"), alarm.shelved_until_ms && formatTime(alarm.shelved_until_ms)],
    [
      _("Detection"),
      evidence.box && `${translateIdentifier(evidence.class_name)} · ${evidence.score.toFixed(2)}`,
    ],
    [_("Verdict"), { confirmed: _("Confirmed"), rejected: _("Rejected") }[alarm.verdict]],
    [_("Seen again"), alarm.suppressed_count],
    [_("May repeat"), createAlarmLink(alarm.source, alarm.possible_repeat_of)],
    [_("Merged into"), createAlarmLink(alarm.source, alarm.merged_into)],
    [_("Camera"), [evidence.camera, evidence.frame_id].filter(Boolean).join(" · ")],
    [_("Model"), evidence.model_hash],
    [_("Journal"), sources.length > 1 && sources[alarm.source].name],
  ];
}

function createHistory({ history, event_count: eventCount }) {
  const createEvent = ({ event, time_ms: timeMs, user, note }) =>
    createElement(
      "li",
      {},
      createElement(
        "span",
        {},
        createElement("strong", {}, translateIdentifier(event)),
        user && ` · ${user}`,
      ),
      createElement("time", {}, formatTime(timeMs)),
      note && createElement("q", {}, note),
    );
  const omittedCount = eventCount - history.length;
  const remainder =
    omittedCount > 0 &&
    createElement("li", { class: "muted" }, _("and {count} more", { count: omittedCount }));
  return createElement("ol", { class: "history" }, history.map(createEvent), remainder);
}

function createEvidence(alarm) {
  const { viewport } = createEvidenceView(alarm);
  const {
    box,
    size_wh: [, height],
  } = alarm.evidence;
  if (box) viewport.svg.append(createBox(box, "", "abnormal", height));
  return viewport.element;
}

/** Return the panel, and `show`, which takes an alarm's detail, or null to hide the panel. */
export function createDetailPanel(startAction, closePanel) {
  const heading = createElement("div", { class: "detail-heading" });
  const actions = createElement("div", { class: "detail-actions" });
  const evidence = createElement("div");
  const body = createElement("div", { class: "detail-body" });
  const header = createElement(
    "header",
    {},
    heading,
    createIconButton("close", _("Hide the detail"), closePanel),
  );
  const element = createElement(
    "aside",
    { class: "panel alarm-detail", "aria-label": _("Alarm detail"), hidden: true },
    header,
    actions,
    evidence,
    body,
  );
  let shownImageKey = "";

  const show = renderOnChange((alarm) => {
    element.hidden = !alarm;
    const imageKey = alarm ? `${getAlarmKey(alarm)}/${alarm.picture}` : "";
    if (imageKey !== shownImageKey) setChildren(evidence, alarm?.picture && createEvidence(alarm)); // keeps the zoom
    shownImageKey = imageKey;
    if (!alarm) return;
    element.dataset.state = alarm.state;
    const subtitle = [alarm.id, translateIdentifier(alarm.kind), formatState(alarm)].join(" · ");
    const title = createElement(
      "div",
      {},
      createElement("h2", {}, alarm.message),
      createElement("small", {}, subtitle),
    );
    setChildren(heading, createSymbol(alarm.priority, translateIdentifier(alarm.priority)), title);
    const reviewUrl = `#/review?${new URLSearchParams({ alarm: getAlarmKey(alarm) })}`;
    const reviewLink =
      alarm.is_reviewable && createElement("a", { class: "button", href: reviewUrl }, _("Review"));
    setChildren(
      actions,
      isOperator() && [createActionButtons([alarm], (action) => startAction(action, [alarm])), reviewLink],
    );
    setChildren(
      body,
      alarm.switch && createDial(alarm.switch),
      createFactList(listFacts(alarm)),
      createElement("h3", {}, _("History")),
      createHistory(alarm),
    );
  });
  return { element, show };
}
