// The review screen: one keystroke confirms or rejects a finding, and shows the next.

import { describeFailure, getAlarmKey, getAlarmPath, getJson, parseAlarmKey, sendJson } from "../api.js";
import { bindShortcuts, createElement, setChildren } from "../dom.js";
import { _, formatCount } from "../i18n.js";
import { isOperator, session } from "../session.js";
import { onStatus } from "../status.js";
import { ARROW_DIRECTIONS } from "../viewport.js";
import { createButton, createEmptyState, createErrorMessage } from "../widgets.js";
import { createFindingView } from "./finding.js";

export function showReviewScreen(element, query, signal) {
  const visitedFindings = []; // reviewed or skipped, for going back
  const skippedKeys = new Set();
  let alarm = null;
  let view = null;
  let isBusy = false;
  let isImageShown = false;

  const errorMessage = createErrorMessage();
  const remainingCount = createElement("strong");
  const lastVerdict = createElement("span", { class: "muted", role: "status" });
  const imageArea = createElement("div", { class: "review-image" });
  const formArea = createElement("div", { class: "review-form-area" });
  const backButton = createButton(_("Previous"), () => runStep(showPreviousFinding), {
    icon: "previous",
    shortcut: "P",
  });
  const skipButton = createButton(_("Skip"), () => runStep(skipFinding), { icon: "next", shortcut: "N" });
  const createVerdictButton = (label, verdict, options) =>
    createButton(label, () => runStep(() => submitVerdict(verdict)), options);
  const confirmButton = createVerdictButton(_("Confirm"), "confirmed", {
    icon: "check",
    shortcut: "C",
    class: "primary",
  });
  const rejectButton = createVerdictButton(_("Reject"), "rejected", { icon: "close", shortcut: "R" });
  const sidePanel = createElement(
    "aside",
    { class: "panel review-side", hidden: true },
    formArea,
    isOperator() && createElement("footer", {}, confirmButton, rejectButton),
  );

  function updateButtons() {
    // No verdict is possible on an image that the operator cannot see.
    confirmButton.disabled = rejectButton.disabled = isBusy || !isImageShown;
    skipButton.disabled = isBusy || !alarm;
    backButton.disabled = isBusy || !visitedFindings.length;
  }

  /** Run one step at a time. A failure leaves the finding on the screen, with its edits. */
  async function runStep(step) {
    if (isBusy) return;
    isBusy = true;
    errorMessage.textContent = "";
    updateButtons();
    try {
      await step();
    } catch (error) {
      errorMessage.textContent ||= error.message;
    }
    isBusy = false;
    updateButtons();
  }

  async function showFinding(finding) {
    alarm = finding ? await getJson(getAlarmPath(finding)) : null;
    if (alarm && !alarm.is_reviewable) alarm = null;
    const shownView = (view = alarm && createFindingView(alarm));
    isImageShown = false;
    sidePanel.hidden = !view;
    setChildren(formArea, view?.form);
    setChildren(
      imageArea,
      view?.image ??
        createEmptyState(
          "review",
          _("Nothing to review"),
          _("New findings appear here, to be confirmed or rejected."),
        ),
    );
    view?.isLoaded.then(() => {
      isImageShown ||= view === shownView;
      updateButtons();
    });
    // The arrow keys move the selected box, and do not pan, even while the image has the focus.
    view?.svg.addEventListener("keydown", (event) => event.key in ARROW_DIRECTIONS && moveBox(event), {
      capture: true,
    });
  }

  async function showNextFinding() {
    const { findings } = await getJson("reviews");
    let finding = findings.find((candidate) => !skippedKeys.has(getAlarmKey(candidate)));
    if (!finding) {
      skippedKeys.clear();
      [finding] = findings;
    }
    await showFinding(finding);
  }

  async function showPreviousFinding() {
    await showFinding(visitedFindings.at(-1));
    visitedFindings.pop();
  }

  async function skipFinding() {
    skippedKeys.add(getAlarmKey(alarm));
    visitedFindings.push(alarm);
    await showNextFinding();
  }

  async function submitVerdict(verdict) {
    const { source, id, version } = alarm;
    try {
      await sendJson("reviews", {
        target: { source, id, version },
        verdict,
        user: session.name,
        ...view.readLabels(),
      });
    } catch (error) {
      errorMessage.textContent = describeFailure(error);
      const current = await getJson(getAlarmPath(alarm));
      if (current.picture === alarm.picture) alarm.version = current.version;
      else await showFinding(current);
      return;
    }
    lastVerdict.textContent =
      verdict === "confirmed" ? _("{id} was confirmed", { id }) : _("{id} was rejected", { id });
    visitedFindings.push(alarm);
    await showNextFinding();
  }

  function moveBox(event) {
    if (!view?.editor.isEditable) return;
    event.preventDefault();
    view.editor.handleArrowKey(event);
  }

  // A key that is held down must not judge the findings that follow.
  const clickOnce = (button) => (event) => event.repeat || button.click();
  const operatorShortcuts = {
    c: clickOnce(confirmButton),
    r: clickOnce(rejectButton),
    b: (event) => event.repeat || view?.editor.addLabel(),
    Delete: () => view?.editor.removeLabel(view.editor.selectedIndex),
    ...Object.fromEntries(Object.keys(ARROW_DIRECTIONS).map((key) => [key, moveBox])),
  };
  bindShortcuts(
    {
      n: clickOnce(skipButton),
      p: clickOnce(backButton),
      z: () => view?.zoomToBox(),
      ...(isOperator() && operatorShortcuts),
    },
    signal,
  );

  const toolbar = createElement(
    "div",
    { class: "toolbar" },
    remainingCount,
    lastVerdict,
    backButton,
    skipButton,
  );
  setChildren(
    element,
    createElement("section", { class: "panel review-main" }, toolbar, errorMessage, imageArea),
    sidePanel,
  );
  const requestedFinding = parseAlarmKey(query.get("alarm"));
  runStep(() => (requestedFinding ? showFinding(requestedFinding) : showNextFinding()));
  onStatus(({ review_count: findingCount }) => {
    remainingCount.textContent = _("{count} to review", { count: formatCount(findingCount) });
    if (findingCount > 0 && !alarm) runStep(showNextFinding);
  }, signal);
}
