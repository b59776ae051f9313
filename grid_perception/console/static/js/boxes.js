// Draws labelled boxes. Strokes and labels keep their size on the screen through the CSS property --unit.

import { createSvgElement } from "./dom.js";

/** Return a group at `point` whose `children` are measured in screen pixels. */
export function createScreenSizedGroup([x, y], attributes, ...children) {
  const content = createSvgElement("g", { class: "screen-sized" }, children);
  return createSvgElement("g", { transform: `translate(${x} ${y})`, ...attributes }, content);
}

/** Return the outline of [x1, y1, x2, y2], with `label` above it, or below it at the top of the image. */
export function createBox([x1, y1, x2, y2], label, className, imageHeight) {
  const rectangle = { x: x1, y: y1, width: x2 - x1, height: y2 - y1 };
  const isLabelBelow = y1 < 0.06 * imageHeight;
  const text = createSvgElement("text", { y: isLabelBelow ? 16 : -7 }, label);
  return createSvgElement(
    "g",
    { class: `box ${className}` },
    createSvgElement("rect", { class: "halo", ...rectangle }),
    createSvgElement("rect", { class: "outline", ...rectangle }),
    label && createScreenSizedGroup([x1, isLabelBelow ? y2 : y1], {}, text),
  );
}
