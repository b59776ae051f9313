// An SVG that pans and zooms by mouse, touch and keyboard. Evidence images and the map use it.

import { createElement, createSvgElement } from "./dom.js";
import { _ } from "./i18n.js";
import { createIconButton } from "./widgets.js";

const ZOOM_STEP = 1.5;
const PAN_STEP_PX = 60;
const MIN_DRAG_PX = 4;
export const ARROW_DIRECTIONS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

/** Dispatches "change" after each pan, zoom or resize. `unitsPerPixel` is also the CSS property --unit. */
export class Viewport extends EventTarget {
  unitsPerPixel = 1;
  #centre = [0, 0];
  #bounds = [0, 0, 1, 1];
  #fittedBox = null; // what a resize refits, until the operator pans or zooms
  #minUnitsPerPixel;
  #pointers = new Map();

  constructor(label, minUnitsPerPixel) {
    super();
    this.#minUnitsPerPixel = minUnitsPerPixel;
    this.svg = createSvgElement("svg", {
      tabindex: 0,
      role: "group",
      "aria-label": label,
      onwheel: (event) => this.#handleWheel(event),
      onkeydown: (event) => this.#handleKey(event),
      onpointerdown: (event) => this.#pointers.set(event.pointerId, [event.clientX, event.clientY]),
      onpointermove: (event) => this.#handlePointerMove(event),
      onpointerup: (event) => this.#pointers.delete(event.pointerId),
      onpointercancel: (event) => this.#pointers.delete(event.pointerId),
    });
    this.controls = createElement(
      "div",
      { class: "viewport-controls" },
      createIconButton("plus", _("Zoom in"), () => this.#zoom(ZOOM_STEP)),
      createIconButton("minus", _("Zoom out"), () => this.#zoom(1 / ZOOM_STEP)),
      createIconButton("fit", _("Show everything"), () => this.fitBox(this.#bounds)),
    );
    this.element = createElement("div", { class: "viewport" }, this.svg, this.controls);
    new ResizeObserver(() => (this.#fittedBox ? this.fitBox(this.#fittedBox) : this.#apply())).observe(
      this.element,
    );
  }

  /** Set the extent of the content, as [x1, y1, x2, y2]. The view's centre stays inside it. */
  setBounds(bounds) {
    this.#bounds = bounds;
  }

  fitBox(box) {
    this.#fittedBox = box;
    this.#centre = [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];
    this.unitsPerPixel = this.#computeFittingScale(box);
    this.#apply();
  }

  get visibleBox() {
    const [x, y] = this.#centre;
    const [halfWidth, halfHeight] = this.#sizePx.map((size) => (size * this.unitsPerPixel) / 2);
    return [x - halfWidth, y - halfHeight, x + halfWidth, y + halfHeight];
  }

  /** Return the content coordinates of a pointer event. */
  toContentPoint({ clientX, clientY }) {
    const { left, top } = this.svg.getBoundingClientRect();
    const [x1, y1] = this.visibleBox;
    return [x1 + (clientX - left) * this.unitsPerPixel, y1 + (clientY - top) * this.unitsPerPixel];
  }

  get #sizePx() {
    return [this.element.clientWidth || 1, this.element.clientHeight || 1];
  }

  #computeFittingScale([x1, y1, x2, y2]) {
    const [width, height] = this.#sizePx;
    return Math.max((x2 - x1) / width, (y2 - y1) / height, this.#minUnitsPerPixel);
  }

  #apply() {
    const [x1, y1, x2, y2] = this.visibleBox;
    this.svg.setAttribute("viewBox", `${x1} ${y1} ${x2 - x1} ${y2 - y1}`);
    this.svg.style.setProperty("--unit", this.unitsPerPixel);
    this.dispatchEvent(new Event("change"));
  }

  #moveCentre(centre) {
    this.#fittedBox = null;
    this.#centre = centre.map((value, axis) =>
      Math.min(Math.max(value, this.#bounds[axis]), this.#bounds[axis + 2]),
    );
    this.#apply();
  }

  #pan(offsetPx) {
    this.#moveCentre(this.#centre.map((value, axis) => value + offsetPx[axis] * this.unitsPerPixel));
  }

  #zoom(factor, anchor = this.#centre) {
    const maxUnitsPerPixel = this.#computeFittingScale(this.#bounds);
    const unitsPerPixel = Math.min(
      Math.max(this.unitsPerPixel / factor, this.#minUnitsPerPixel),
      maxUnitsPerPixel,
    );
    const ratio = unitsPerPixel / this.unitsPerPixel;
    this.unitsPerPixel = unitsPerPixel;
    this.#moveCentre(this.#centre.map((value, axis) => anchor[axis] + (value - anchor[axis]) * ratio));
  }

  #handleWheel(event) {
    event.preventDefault();
    this.#zoom(1.2 ** -Math.sign(event.deltaY), this.toContentPoint(event));
  }

  #handleKey(event) {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in ARROW_DIRECTIONS)
      this.#pan(ARROW_DIRECTIONS[event.key].map((sign) => sign * PAN_STEP_PX));
    else if (event.key === "+" || event.key === "=") this.#zoom(ZOOM_STEP);
    else if (event.key === "-") this.#zoom(1 / ZOOM_STEP);
    else if (event.key === "0") this.fitBox(this.#bounds);
    else return;
    event.preventDefault();
  }

  #handlePointerMove(event) {
    if (!event.buttons) this.#pointers.delete(event.pointerId); // It was released outside the element.
    const previous = this.#pointers.get(event.pointerId);
    if (!previous) return;
    const current = [event.clientX, event.clientY];
    const measureDistance = (from, to) => Math.hypot(from[0] - to[0], from[1] - to[1]);
    // Capturing at once would keep a click from reaching a marker.
    if (!this.svg.hasPointerCapture(event.pointerId) && measureDistance(previous, current) < MIN_DRAG_PX)
      return;
    this.svg.setPointerCapture(event.pointerId);
    const other = [...this.#pointers.values()].find((point) => point !== previous);
    this.#pointers.set(event.pointerId, current);
    if (other) {
      const anchor = this.toContentPoint({ clientX: other[0], clientY: other[1] });
      this.#zoom(measureDistance(current, other) / (measureDistance(previous, other) || 1), anchor);
    } else {
      this.#pan([previous[0] - current[0], previous[1] - current[1]]);
    }
  }
}
