// The results of the stations' assets and of the towers.

import { createElement } from "../dom.js";
import { _, formatCount, formatTime, translateIdentifier } from "../i18n.js";
import { createSymbol } from "../icons.js";

const RESULTS = ["abnormal", "unverified", "not_seen", "normal"];
const MAX_LISTED_TOWER_COUNT = 200;

function createResultRow({ name, result, position, detail, time_ms: timeMs }) {
  return createElement(
    "li",
    { class: result, title: timeMs && formatTime(timeMs) },
    createSymbol(result),
    createElement(
      "span",
      {},
      createElement("strong", {}, name),
      result === "normal" && position && ` · ${position}`,
    ),
    createElement("span", { class: "result" }, translateIdentifier(result)),
    result !== "normal" && detail && createElement("small", {}, detail),
  );
}

function createGroup(title, items, omittedCount = 0) {
  const remainder =
    omittedCount > 0 &&
    createElement("p", { class: "muted" }, _("and {count} more", { count: formatCount(omittedCount) }));
  return createElement(
    "section",
    {},
    createElement("h3", {}, title),
    createElement("ul", {}, items.map(createResultRow)),
    remainder,
  );
}

/** Return the number of assets and towers with each result, which is also the map's legend. */
export function createResultCounts({ stations, towers }) {
  const items = [...stations.flatMap((station) => station.assets), ...towers];
  const createCount = (result) => {
    const count = items.filter((item) => item.result === result).length;
    const children = [
      createSymbol(result),
      createElement("strong", {}, formatCount(count)),
      translateIdentifier(result),
    ];
    return createElement("li", { class: count ? "" : "is-inactive" }, children);
  };
  return createElement("ul", { class: "result-counts" }, RESULTS.map(createCount));
}

export function createResultGroups({ stations, towers }) {
  // A station without assets has a result of its own: whether it was visited.
  const groups = stations.map((station) =>
    createGroup(station.name || _("Outside any station"), station.assets.length ? station.assets : [station]),
  );
  const sortedTowers = RESULTS.flatMap((result) => towers.filter((tower) => tower.result === result));
  if (towers.length)
    groups.push(
      createGroup(
        _("Towers"),
        sortedTowers.slice(0, MAX_LISTED_TOWER_COUNT),
        towers.length - MAX_LISTED_TOWER_COUNT,
      ),
    );
  return groups.length
    ? groups
    : createElement("p", { class: "muted" }, _("No site file lists any stations or towers."));
}
