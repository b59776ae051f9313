// The site screen of one journal: the map, the asset results and the reports.

import { getBlob, getJson, sleep } from "../api.js";
import { createElement, createSelect, renderOnChange, setChildren } from "../dom.js";
import { _, formatCount } from "../i18n.js";
import { followAlarms, server } from "../status.js";
import { createButton, createEmptyState, createErrorMessage } from "../widgets.js";
import { createResultCounts, createResultGroups } from "./assets.js";
import { SiteMap } from "./map.js";

const RELOAD_PERIOD_MS = 5000; // The route and the results change without any alarm event.
const MAX_LOAD_DUTY_CYCLE = 0.2; // The server reads the whole journal for each request.

function createDownloadButton(sourceIndex, fileName, label, errorMessage) {
  const download = async () => {
    button.disabled = true;
    errorMessage.textContent = "";
    try {
      const url = URL.createObjectURL(await getBlob(`sites/${sourceIndex}/${fileName}`));
      createElement("a", { href: url, download: fileName }).click();
      setTimeout(() => URL.revokeObjectURL(url), 60_000);
    } catch (error) {
      errorMessage.textContent = error.message;
    }
    button.disabled = false;
  };
  const button = createButton(label, download, { icon: "download" });
  return button;
}

function createLegend(site) {
  const unmappedCount = site.alarms.filter((alarm) => !alarm.point).length;
  const createEntry = (className, label) =>
    createElement("span", { class: `legend-entry ${className}` }, label);
  return [
    site.route.length > 0 && createEntry("route", _("Route")),
    site.spans.length > 0 && createEntry("spans", _("Line")),
    site.gap_count > 0 &&
      createEntry("gaps", _("Coverage gaps: {count}", { count: formatCount(site.gap_count) })),
    unmappedCount > 0 &&
      createElement(
        "a",
        { href: "#/alarms" },
        _("Alarms that are not on the map: {count}", { count: formatCount(unmappedCount) }),
      ),
  ];
}

export function showSiteScreen(element, query, signal) {
  const { sources } = server.status;
  const sourceIndex = sources[Number(query.get("source"))] ? Number(query.get("source")) : 0;
  const map = new SiteMap(sourceIndex);
  const emptyMap = createEmptyState(
    "site",
    _("No positions"),
    _("The map needs a pose topic, geotagged photos or a site file with coordinates."),
  );
  const [loadError, downloadError] = [createErrorMessage(), createErrorMessage()];
  const title = createElement("h2");
  const legend = createElement("footer");
  const counts = createElement("div");
  const groups = createElement("div", { class: "result-groups", tabindex: 0 });
  const selectSource = (event) => (location.hash = `#/site?source=${event.target.value}`);
  const sourceSelect = createSelect(
    { "aria-label": _("Journal"), onchange: selectSource },
    sources.map(({ name }, index) => [index, name]),
    sourceIndex,
  );
  const [pageButton, archiveButton, workListButton] = [
    ["report.html", _("Patrol report")],
    ["report.zip", _("Report with CSV and GeoJSON")],
    ["work-list.zip", _("Work list")],
  ].map(([fileName, label]) => createDownloadButton(sourceIndex, fileName, label, downloadError));
  emptyMap.hidden = workListButton.hidden = map.element.hidden = true;

  const render = renderOnChange((site) => {
    title.textContent = site.name || _("Site");
    workListButton.hidden = !site.has_work_list;
    emptyMap.hidden = map.setSite(site);
    map.element.hidden = !emptyMap.hidden;
    setChildren(legend, createLegend(site));
    setChildren(counts, createResultCounts(site));
    setChildren(groups, createResultGroups(site));
  });

  async function loadSite() {
    const startMs = performance.now();
    render(await getJson(`sites/${sourceIndex}`));
    await sleep((performance.now() - startMs) * (1 / MAX_LOAD_DUTY_CYCLE - 1));
  }

  const toolbar = createElement(
    "div",
    { class: "toolbar" },
    title,
    sources.length > 1 && sourceSelect,
    workListButton,
    pageButton,
    archiveButton,
  );
  setChildren(
    element,
    createElement(
      "section",
      { class: "panel map-panel" },
      toolbar,
      loadError,
      downloadError,
      map.element,
      emptyMap,
      legend,
    ),
    createElement("aside", { class: "panel assets" }, createElement("h2", {}, _("Assets")), counts, groups),
  );
  const timer = setInterval(
    followAlarms(loadSite, (message) => (loadError.textContent = message), signal),
    RELOAD_PERIOD_MS,
  );
  signal.addEventListener("abort", () => clearInterval(timer));
}
