// The alarm screen: the filtered list, the selection, and the detail of one alarm.

import { describeFailure, getAlarmKey, getAlarmPath, getJson, parseAlarmKey } from "../api.js";
import { bindShortcuts, createElement, renderOnChange, setChildren } from "../dom.js";
import { _, formatCount } from "../i18n.js";
import { isOperator } from "../session.js";
import { followAlarms, onStatus } from "../status.js";
import { createButton, createEmptyState, createErrorMessage, createIconButton } from "../widgets.js";
import { SHORTCUTS_BY_ACTION, createActionButtons, openCommandDialog, sendCommand } from "./commands.js";
import { createDetailPanel } from "./detail.js";
import { DEFAULT_FILTER, createFilterBar } from "./filters.js";
import { AlarmTable, isFlood } from "./table.js";

function createPager({ offset, page_size: pageSize, row_count: rowCount }, changeOffset) {
  const range = {
    first: formatCount(offset + 1),
    last: formatCount(Math.min(offset + pageSize, rowCount)),
    total: formatCount(rowCount),
  };
  return [
    createElement("span", {}, _("{first}–{last} of {total}", range)),
    createIconButton("previous", _("Previous page"), () => changeOffset(Math.max(0, offset - pageSize)), {
      disabled: offset === 0,
    }),
    createIconButton("next", _("Next page"), () => changeOffset(offset + pageSize), {
      disabled: offset + pageSize >= rowCount,
    }),
  ];
}

function createEmptyList(filter) {
  if (Object.keys(DEFAULT_FILTER).some((name) => filter[name] !== DEFAULT_FILTER[name])) {
    return createEmptyState("alarms", _("No alarm matches"), _("Change the filters to see others."));
  }
  return createEmptyState("alarms", _("No current alarms"), _("New alarms appear here as they are raised."));
}

export function showAlarmScreen(element, query, signal) {
  const filter = Object.fromEntries(
    Object.entries(DEFAULT_FILTER).map(([name, value]) => [name, query.get(name) ?? value]),
  );
  const selection = new Map(); // the alarms as they were when selected, by key
  let offset = 0;
  let kinds = [];
  let openAlarm = parseAlarmKey(query.get("alarm"));
  let detail = null;

  const filterBar = createFilterBar(changeFilter);
  const table = new AlarmTable({ open: openRow, select: selectAlarms, acknowledge: acknowledgeAlarm });
  const detailPanel = createDetailPanel(startAction, () => showDetail(null));
  const [loadError, detailError, actionError] = Array.from({ length: 3 }, createErrorMessage);
  const emptyState = createElement("div", { class: "empty-list" });
  const scrollArea = createElement("div", { class: "table-area" }, table.element, emptyState);
  const selectionBar = createElement("div", { class: "selection-bar" });
  const pager = createElement("div", { class: "pager" });
  const list = createElement(
    "section",
    { class: "panel alarm-list" },
    filterBar.element,
    loadError,
    detailError,
    actionError,
    scrollArea,
    createElement("footer", {}, selectionBar, pager),
  );
  const renderPager = renderOnChange((page) =>
    setChildren(pager, page.row_count > 0 && createPager(page, changeOffset)),
  );

  function updateUrl() {
    const changedEntries = Object.entries(filter).filter(([name, value]) => value !== DEFAULT_FILTER[name]);
    const parameters = new URLSearchParams(
      openAlarm ? [...changedEntries, ["alarm", getAlarmKey(openAlarm)]] : changedEntries,
    );
    history.replaceState(null, "", `#/alarms?${parameters}`);
  }

  function changeFilter(changes) {
    Object.assign(filter, changes);
    filterBar.update(filter, kinds);
    updateUrl();
    changeOffset(0);
  }

  function changeOffset(newOffset) {
    offset = newOffset;
    scrollArea.scrollTop = 0;
    clearSelection();
    reloadList();
  }

  function openRow(alarm) {
    if (isFlood(alarm)) changeFilter({ kind: alarm.kind });
    else showDetail(alarm);
  }

  function showDetail(alarm) {
    openAlarm = alarm;
    detail = null; // Until it has loaded, no shortcut may act on the previous alarm.
    if (!alarm) detailPanel.show(null);
    updateUrl();
    renderSelection();
    reloadDetail();
  }

  function selectAlarms(alarms, isSelected) {
    for (const alarm of alarms) {
      if (isSelected) selection.set(getAlarmKey(alarm), alarm);
      else selection.delete(getAlarmKey(alarm));
    }
    renderSelection();
  }

  function clearSelection() {
    selectAlarms([...selection.values()], false);
  }

  const renderSelectionBar = renderOnChange((alarms) => {
    const content = alarms.length > 0 && [
      createElement("strong", {}, _("{count} selected", { count: alarms.length })),
      createActionButtons(alarms, (action) => startAction(action, alarms)),
      createButton(_("Clear"), clearSelection, { class: "plain" }),
    ];
    setChildren(selectionBar, content);
  });

  function renderSelection() {
    table.markRows(selection, openAlarm && getAlarmKey(openAlarm));
    renderSelectionBar([...selection.values()]);
  }

  function startAction(action, alarms) {
    actionError.textContent = "";
    openCommandDialog(action, alarms, () => selectAlarms(alarms, false));
  }

  async function acknowledgeAlarm(alarm) {
    actionError.textContent = "";
    try {
      const [failure] = await sendCommand("acknowledge", [alarm]);
      if (failure) actionError.textContent = `${_("Not done.")}\n${failure.error}`;
    } catch (error) {
      actionError.textContent = describeFailure(error);
    }
  }

  async function loadList() {
    const requestedOffset = offset;
    const page = await getJson("alarms", { ...filter, offset });
    if (offset === requestedOffset) offset = page.offset;
    kinds = page.kinds;
    filterBar.update(filter, kinds);
    table.setAlarms(page.rows);
    for (const alarm of page.rows) {
      if (selection.has(getAlarmKey(alarm))) selection.set(getAlarmKey(alarm), alarm);
    }
    setChildren(emptyState, page.rows.length === 0 && createEmptyList(filter));
    renderPager({ ...page, rows: null });
    renderSelection();
  }

  async function loadDetail() {
    const requestedAlarm = openAlarm;
    if (!requestedAlarm) return;
    try {
      const response = await getJson(getAlarmPath(requestedAlarm));
      if (openAlarm === requestedAlarm) detailPanel.show((detail = response));
    } catch (error) {
      if (error.status !== 404) throw error;
      showDetail(null);
      actionError.textContent = error.message;
    }
  }

  /** Return the alarms to which a shortcut applies: the selected ones, the focused row, or the detail. */
  function getShortcutTargets() {
    if (selection.size) return [...selection.values()];
    const alarm = table.focusedAlarm ?? detail;
    return alarm && !isFlood(alarm) ? [alarm] : [];
  }

  const toggleFocusedRow = () => document.activeElement.closest("tbody tr")?.querySelector("input")?.click();
  const actionShortcuts = Object.entries(SHORTCUTS_BY_ACTION).map(([action, key]) => [
    key.toLowerCase(),
    () => startAction(action, getShortcutTargets()),
  ]);
  bindShortcuts(
    {
      ArrowDown: () => table.moveFocus(1),
      ArrowUp: () => table.moveFocus(-1),
      Escape: () => (openAlarm ? showDetail(null) : clearSelection()),
      "/": () => filterBar.searchInput.focus(),
      x: toggleFocusedRow,
      ...(isOperator() && Object.fromEntries(actionShortcuts)),
    },
    signal,
  );

  setChildren(element, list, detailPanel.element);
  filterBar.update(filter, kinds);
  const reloadList = followAlarms(loadList, (message) => (loadError.textContent = message), signal);
  const reloadDetail = followAlarms(loadDetail, (message) => (detailError.textContent = message), signal);
  onStatus(() => table.updateAges(), signal);
}
