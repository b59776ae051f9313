// A dial that shows a switch's measured angle against its positions and their tolerance.

import { createElement, createSvgElement } from "../dom.js";
import { _ } from "../i18n.js";
import { createFactList } from "../widgets.js";

const RADIUS = 56;

/** Return SVG coordinates for an angle that is counter-clockwise from +x. */
function toPoint(angleDeg, radius) {
  const angleRad = (angleDeg * Math.PI) / 180;
  return [radius * Math.cos(angleRad), -radius * Math.sin(angleRad)];
}

function createSector(angleDeg, halfWidthDeg, className) {
  const [start, end] = [angleDeg - halfWidthDeg, angleDeg + halfWidthDeg].map((edgeDeg) =>
    toPoint(edgeDeg, RADIUS),
  );
  return createSvgElement("path", { class: className, d: `M0 0L${start}A${RADIUS} ${RADIUS} 0 0 0 ${end}z` });
}

function createPosition([name, angleDeg], toleranceDeg) {
  const [x, y] = toPoint(angleDeg, RADIUS + 12);
  const anchor = Math.abs(x) < 20 ? "middle" : x > 0 ? "start" : "end";
  return [
    createSector(angleDeg, toleranceDeg, "tolerance"),
    createSector(angleDeg + 180, toleranceDeg, "tolerance opposite"),
    createSvgElement("text", { x: anchor === "middle" ? x : 0.92 * x, y, "text-anchor": anchor }, name),
  ];
}

export function createDial(reading) {
  const {
    angle_deg: angleDeg,
    angle_uncertainty_deg: uncertaintyDeg,
    tolerance_deg: toleranceDeg,
    positions,
  } = reading;
  const tail = toPoint(angleDeg + 180, reading.is_angle_directed ? 12 : RADIUS);
  const measurement = `${angleDeg.toFixed(0)}° ± ${(uncertaintyDeg ?? 0).toFixed(1)}°`;
  const dial = createSvgElement(
    "svg",
    { viewBox: "-92 -80 184 160", role: "img", "aria-label": _("Handle at {angle}", { angle: measurement }) },
    createSvgElement("circle", { class: "face", r: RADIUS }),
    positions.map((position) => createPosition(position, toleranceDeg ?? 0)),
    createSvgElement("path", { class: "needle", d: `M${tail}L${toPoint(angleDeg, RADIUS)}` }),
    createSvgElement("circle", { class: "hub", r: 4 }),
  );
  const facts = createFactList([
    [_("Measured"), createElement("strong", {}, measurement)],
    [_("Positions"), positions.map(([name, positionDeg]) => `${name} ${positionDeg}°`.trim()).join(", ")],
    [_("Tolerance"), toleranceDeg && `± ${toleranceDeg}°`],
  ]);
  return createElement("div", { class: "dial" }, dial, facts);
}
