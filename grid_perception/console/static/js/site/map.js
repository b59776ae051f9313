// The site map. It draws only the visible markers, and merges those that would overlap.

import { getAlarmKey } from "../api.js";
import { createScreenSizedGroup } from "../boxes.js";
import { createElement, createSvgElement, setChildren } from "../dom.js";
import { _, formatCount, translateIdentifier } from "../i18n.js";
import { createSymbolGroup } from "../icons.js";
import { Viewport } from "../viewport.js";

const MIN_METRES_PER_PIXEL = 0.004;
const MARKER_SPACING_PX = 30;
const LABEL_HEIGHT_PX = 16;
const CHARACTER_WIDTH_PX = 7.5;
const ALARM_OFFSET_PX = 30; // An alarm is drawn above its position, so that it hides no station or tower.
const MAX_SCALE_BAR_PX = 140;
const MAX_FITTED_TOWER_COUNT = 50;
const RESULTS_BY_SEVERITY = ["abnormal", "not_seen", "unverified", "normal"];

/** Return SVG coordinates, whose y axis points down, for a point whose y axis points north. */
const toSvgPoint = ([x, y]) => [x, -y];
const hasPoint = (feature) => feature.point;

function createPath(className, polylines) {
  const completePolylines = polylines.filter((points) => points.length && points.every(Boolean));
  const d = completePolylines.map((points) => `M${points.map(toSvgPoint).join("L")}l0 0`).join("");
  return createSvgElement("path", { class: className, d });
}

function computeBounds(points) {
  const bounds = [Infinity, Infinity, -Infinity, -Infinity];
  for (const point of points.map(toSvgPoint)) {
    for (const axis of [0, 1]) {
      bounds[axis] = Math.min(bounds[axis], point[axis]);
      bounds[axis + 2] = Math.max(bounds[axis + 2], point[axis]);
    }
  }
  const margin = Math.max(0.12 * (bounds[2] - bounds[0]), 0.12 * (bounds[3] - bounds[1]), 2);
  return bounds.map((value, index) => value + (index < 2 ? -margin : margin));
}

/** Group the visible `features` round the first of each neighbourhood, so the most urgent must come first. */
function clusterFeatures(features, viewport) {
  const [x1, y1, x2, y2] = viewport.visibleBox;
  const spacing = MARKER_SPACING_PX * viewport.unitsPerPixel;
  const clusters = [];
  for (const feature of features) {
    const [x, y] = toSvgPoint(feature.point);
    if (x < x1 || x > x2 || y < y1 || y > y2) continue;
    const cluster = clusters.find(
      ({ point }) => Math.abs(point[0] - x) < spacing && Math.abs(point[1] - y) < spacing,
    );
    if (cluster) cluster.members.push(feature);
    else clusters.push({ point: [x, y], members: [feature] });
  }
  return clusters;
}

/** Return the markers of stations and towers, with the labels that overlap no earlier one. */
function createLocationMarkers(clusters, unitsPerPixel) {
  const labels = [];
  return clusters.map(({ point, members }) => {
    const { name, result } = members[0];
    const text = members.length > 1 ? `${name} +${members.length - 1}` : name;
    const label = {
      x: point[0] / unitsPerPixel,
      y: point[1] / unitsPerPixel,
      halfWidth: (text.length * CHARACTER_WIDTH_PX) / 2,
    };
    const overlaps = (other) =>
      Math.abs(other.x - label.x) < other.halfWidth + label.halfWidth &&
      Math.abs(other.y - label.y) < LABEL_HEIGHT_PX;
    const hasLabel = !labels.some(overlaps) && labels.push(label);
    return createScreenSizedGroup(
      point,
      { class: "location-marker" },
      createSvgElement("title", {}, `${text}: ${translateIdentifier(result)}`),
      createSymbolGroup(result),
      hasLabel && createSvgElement("text", { class: "map-label", y: 26 }, text),
    );
  });
}

function createAlarmMarker({ point, members }, sourceIndex) {
  const { id, priority, message } = members[0];
  const title =
    members.length > 1 ? `${message} (${_("and {count} more", { count: members.length - 1 })})` : message;
  const href = `#/alarms?${new URLSearchParams({ alarm: getAlarmKey({ source: sourceIndex, id }) })}`;
  const count =
    members.length > 1 &&
    createSvgElement("text", { class: "map-label count", x: 14, y: 4 }, `×${formatCount(members.length)}`);
  const head = createSvgElement(
    "g",
    { transform: `translate(0 ${-ALARM_OFFSET_PX})` },
    createSymbolGroup(priority),
    count,
  );
  const stem = createSvgElement("path", { class: "stem", d: `M0 0V${-ALARM_OFFSET_PX}` });
  const link = createSvgElement(
    "a",
    { href, "aria-label": title },
    createSvgElement("title", {}, title),
    stem,
    head,
  );
  return createScreenSizedGroup(point, { class: "alarm-marker" }, link);
}

export class SiteMap {
  #viewport = new Viewport(_("Site map"), MIN_METRES_PER_PIXEL);
  #paths = createSvgElement("g");
  #markers = createSvgElement("g");
  #scaleBar = createElement("span", { class: "scale-bar" });
  #compass = createElement("span");
  #locations = [];
  #alarms = [];
  #sourceIndex;
  #isFitted = false;

  constructor(sourceIndex) {
    this.#sourceIndex = sourceIndex;
    this.element = this.#viewport.element;
    this.element.classList.add("map");
    this.element.append(createElement("div", { class: "map-scale" }, this.#compass, this.#scaleBar));
    this.#viewport.svg.append(this.#paths, this.#markers);
    this.#viewport.addEventListener("change", () => this.#drawMarkers());
  }

  /** Draw `site`, and return false if nothing in it has a position. The view is fitted only once. */
  setSite(site) {
    const getSeverity = (feature) => RESULTS_BY_SEVERITY.indexOf(feature.result);
    const [stations, towers] = [site.stations.filter(hasPoint), site.towers.filter(hasPoint)];
    this.#locations = [...stations, ...towers].sort(
      (first, second) => getSeverity(first) - getSeverity(second),
    );
    this.#alarms = site.alarms.filter(hasPoint);
    const listPoints = (locations) => [...site.route, ...[...locations, ...this.#alarms].map(hasPoint)];
    const allPoints = listPoints(this.#locations);
    if (!allPoints.length) return false;
    this.#compass.textContent = site.is_gps ? _("↑ North") : "↑ +y";
    setChildren(
      this.#paths,
      createPath("spans", site.spans),
      createPath("route", [site.route]),
      createPath("gaps", site.gaps),
    );
    this.#viewport.setBounds(computeBounds(allPoints));
    // Many towers may span a province, and then the first view is of the inspected area.
    const inspectedPoints = listPoints([
      ...stations,
      ...towers.filter((tower) => towers.length <= MAX_FITTED_TOWER_COUNT || tower.result !== "not_seen"),
    ]);
    if (!this.#isFitted)
      this.#viewport.fitBox(computeBounds(inspectedPoints.length ? inspectedPoints : allPoints));
    this.#isFitted = true;
    this.#drawMarkers();
    return true;
  }

  #drawMarkers() {
    const viewport = this.#viewport;
    const alarmMarkers = clusterFeatures(this.#alarms, viewport).map((cluster) =>
      createAlarmMarker(cluster, this.#sourceIndex),
    );
    const locationMarkers = createLocationMarkers(
      clusterFeatures(this.#locations, viewport),
      viewport.unitsPerPixel,
    );
    setChildren(this.#markers, alarmMarkers.reverse(), locationMarkers);
    const maxLengthM = MAX_SCALE_BAR_PX * viewport.unitsPerPixel;
    const lengthM = [5, 2, 1]
      .map((factor) => factor * 10 ** Math.floor(Math.log10(maxLengthM)))
      .find((length) => length <= maxLengthM);
    this.#scaleBar.textContent = lengthM >= 1000 ? `${lengthM / 1000} km` : `${lengthM} m`;
    this.#scaleBar.style.width = `${lengthM / viewport.unitsPerPixel}px`;
  }
}
