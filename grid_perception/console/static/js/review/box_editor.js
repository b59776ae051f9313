// Edits the boxes of one evidence image, by pointer or keyboard. It dispatches "change" after each edit.

import { createBox, createScreenSizedGroup } from "../boxes.js";
import { createSvgElement, setAttributes, setChildren } from "../dom.js";
import { translateIdentifier } from "../i18n.js";
import { ARROW_DIRECTIONS } from "../viewport.js";

const MIN_BOX_SIZE_PX = 2;
const KEY_STEP_SCREEN_PX = 2;
const NEW_BOX_SCREEN_PX = 100;
const CORNERS = [
  [0, 1],
  [2, 1],
  [0, 3],
  [2, 3],
]; // the indices of each corner's x and y in a box

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export class BoxEditor extends EventTarget {
  /** The {class_name, box} of the finding, followed by those that the operator has added. */
  labels;
  selectedIndex = 0;
  #viewport;
  #sizeWh;
  #layer = createSvgElement("g");

  constructor(viewport, sizeWh, labels, isEditable) {
    super();
    this.#viewport = viewport;
    this.#sizeWh = sizeWh;
    this.labels = structuredClone(labels);
    this.isEditable = isEditable;
    viewport.svg.append(this.#layer);
    if (isEditable)
      viewport.svg.addEventListener("pointerdown", (event) => this.#startDrag(event), { capture: true });
    this.#draw();
  }

  selectLabel(index) {
    this.selectedIndex = index;
    this.#commit();
  }

  setClassName(index, className) {
    this.labels[index].class_name = className;
    this.selectLabel(index);
  }

  /** Add a box of the finding's class at the centre of the view, for the operator to move. */
  addLabel() {
    const view = this.#viewport.visibleBox;
    const halfSize = Math.min(NEW_BOX_SCREEN_PX * this.#viewport.unitsPerPixel, ...this.#sizeWh) / 2;
    const centre = this.#sizeWh.map((size, axis) =>
      clamp((view[axis] + view[axis + 2]) / 2, halfSize, size - halfSize),
    );
    const box = [...centre.map((value) => value - halfSize), ...centre.map((value) => value + halfSize)];
    this.selectLabel(this.labels.push({ class_name: this.labels[0].class_name, box }) - 1);
  }

  /** Remove an added box. The finding's own box is rejected, not removed. */
  removeLabel(index) {
    if (index === 0) return;
    this.labels.splice(index, 1);
    this.selectLabel(index - 1);
  }

  /** Move the selected box by an arrow key, or with Shift its lower right corner. */
  handleArrowKey(event) {
    const offset = ARROW_DIRECTIONS[event.key].map(
      (sign) => sign * KEY_STEP_SCREEN_PX * this.#viewport.unitsPerPixel,
    );
    this.#editBox(this.labels[this.selectedIndex].box, offset, event.shiftKey ? CORNERS.at(-1) : null);
    this.#commit();
  }

  /** Set the selected box to `original`, with one `corner`, or else all of it, moved by `offset`. */
  #editBox(original, offset, corner) {
    const box = [...original];
    this.#sizeWh.forEach((size, axis) => {
      if (corner?.[axis] === axis) {
        box[axis] = clamp(box[axis] + offset[axis], 0, box[axis + 2] - MIN_BOX_SIZE_PX);
      } else if (corner) {
        box[axis + 2] = clamp(box[axis + 2] + offset[axis], box[axis] + MIN_BOX_SIZE_PX, size);
      } else {
        const shift = clamp(offset[axis], -box[axis], size - box[axis + 2]);
        box[axis] += shift;
        box[axis + 2] += shift;
      }
    });
    this.labels[this.selectedIndex].box = box;
  }

  #startDrag(event) {
    const labelElement = event.target.closest("[data-index]");
    if (!labelElement || !event.isPrimary || event.button !== 0) return;
    event.stopImmediatePropagation(); // The viewport would pan.
    const { svg } = this.#viewport;
    const corner = CORNERS[event.target.dataset.corner];
    const start = this.#viewport.toContentPoint(event);
    this.selectedIndex = Number(labelElement.dataset.index);
    const original = this.labels[this.selectedIndex].box;
    const controller = new AbortController();
    const drag = (moveEvent) => {
      if (moveEvent.pointerId !== event.pointerId) return;
      const point = this.#viewport.toContentPoint(moveEvent);
      this.#editBox(original, [point[0] - start[0], point[1] - start[1]], corner);
      this.#draw();
    };
    const finishDrag = () => {
      controller.abort();
      this.#commit();
    };
    svg.setPointerCapture(event.pointerId);
    svg.addEventListener("pointermove", drag, { signal: controller.signal });
    for (const name of ["pointerup", "pointercancel"])
      svg.addEventListener(name, finishDrag, { signal: controller.signal });
  }

  #commit() {
    this.#draw();
    this.dispatchEvent(new Event("change"));
  }

  #draw() {
    const createHandle = (box, [xIndex, yIndex], cornerIndex) =>
      createScreenSizedGroup(
        [box[xIndex], box[yIndex]],
        {},
        createSvgElement("rect", { class: "handle", x: -4, y: -4, width: 8, height: 8 }),
        // The grip lies mostly outside the box, so that a small box can still be dragged.
        createSvgElement("circle", {
          class: "grip",
          cx: xIndex ? 8 : -8,
          cy: yIndex === 3 ? 8 : -8,
          r: 16,
          "data-corner": cornerIndex,
        }),
      );
    const elements = this.labels.map(({ box, class_name: className }, index) => {
      const label = `${index + 1} ${translateIdentifier(className)}`;
      const element = createBox(box, label, index === 0 ? "abnormal" : "added", this.#sizeWh[1]);
      if (!this.isEditable) return element;
      if (index === this.selectedIndex)
        element.append(...CORNERS.map((corner, cornerIndex) => createHandle(box, corner, cornerIndex)));
      return setAttributes(element, { "data-index": index });
    });
    setChildren(
      this.#layer,
      elements.filter((element, index) => index !== this.selectedIndex),
      elements[this.selectedIndex],
    );
  }
}
