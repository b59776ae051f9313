// A zoomable view of an alarm's evidence image, in the pixel coordinates of its source frame.

import { getImageUrl } from "./api.js";
import { createElement, createSvgElement } from "./dom.js";
import { _ } from "./i18n.js";
import { Viewport } from "./viewport.js";
import { createIconButton, loadImage } from "./widgets.js";

const MIN_UNITS_PER_PIXEL = 1 / 12;
const MIN_CLOSE_UP_MARGIN_PX = 40;

/** Return the `viewport`, a `zoomToBox` function, and a promise that the image `isLoaded`. */
export function createEvidenceView(alarm) {
  const {
    size_wh: [width, height],
    box,
  } = alarm.evidence;
  const viewport = new Viewport(_("Evidence image"), MIN_UNITS_PER_PIXEL);
  const notice = createElement("p", { class: "viewport-notice" }, _("Loading the image…"));
  const image = createSvgElement("image", { width, height, preserveAspectRatio: "none" });
  image.addEventListener("error", () => (notice.textContent = _("The image is not stored.")));
  const isLoaded = new Promise((resolve) => image.addEventListener("load", resolve)).then(() =>
    notice.remove(),
  );
  viewport.svg.append(loadImage(image, "href", getImageUrl(alarm, "images")));
  viewport.element.append(notice);
  viewport.element.classList.add("evidence");
  viewport.setBounds([0, 0, width, height]);
  viewport.fitBox([0, 0, width, height]);

  const zoomToBox = () => {
    const margin = Math.max(box[2] - box[0], box[3] - box[1], MIN_CLOSE_UP_MARGIN_PX) / 2;
    viewport.fitBox(box.map((value, index) => value + (index < 2 ? -margin : margin)));
  };
  if (box) viewport.controls.append(createIconButton("target", _("Zoom to the finding"), zoomToBox));
  return { viewport, zoomToBox, isLoaded };
}
