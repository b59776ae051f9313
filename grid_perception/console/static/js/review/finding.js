// The view of one finding under review: its image with the box editor, and the form beside it.

import { createElement, createSelect, renderOnChange, setChildren } from "../dom.js";
import { createEvidenceView } from "../evidence.js";
import { _, formatTime, translateIdentifier } from "../i18n.js";
import { createSymbol } from "../icons.js";
import { isOperator } from "../session.js";
import { createButton, createFactList, createField, createIconButton } from "../widgets.js";
import { BoxEditor } from "./box_editor.js";

function listStoredLabels({ evidence, review }) {
  const finding = { class_name: review?.class_name || evidence.class_name, box: review?.box ?? evidence.box };
  return [finding, ...(review?.added_boxes ?? [])];
}

function createLabelList(editor, classNames) {
  const list = createElement("ol", { class: "label-list" });
  const createRow = (className, index) => {
    const options = [...new Set([...classNames, className])].map((name) => [name, translateIdentifier(name)]);
    const changeClass = (event) => editor.setClassName(index, event.target.value);
    const label = _("Class of box {number}", { number: index + 1 });
    return createElement(
      "li",
      {},
      createButton(String(index + 1), () => editor.selectLabel(index), {
        "aria-label": _("Select box {number}", { number: index + 1 }),
      }),
      createSelect(
        { "aria-label": label, onchange: changeClass, disabled: !editor.isEditable },
        options,
        className,
      ),
      index > 0 &&
        editor.isEditable &&
        createIconButton("close", _("Remove box {number}", { number: index + 1 }), () =>
          editor.removeLabel(index),
        ),
    );
  };
  // Rebuilding a row releases the focus, so that the next letter is a shortcut and not a choice of class.
  const renderRows = renderOnChange((names) => setChildren(list, names.map(createRow)));
  const update = () => {
    renderRows(editor.labels.map((label) => label.class_name));
    [...list.children].forEach((row, index) =>
      row.firstChild.setAttribute("aria-pressed", index === editor.selectedIndex),
    );
  };
  editor.addEventListener("change", update);
  update();
  return list;
}

/** Return the finding's `image` and `form` elements, its `editor`, and `readLabels` for the request. */
export function createFindingView(alarm) {
  const { evidence } = alarm;
  const { viewport, zoomToBox, isLoaded } = createEvidenceView(alarm);
  const editor = new BoxEditor(viewport, evidence.size_wh, listStoredLabels(alarm), isOperator());
  const completeInput = createElement("input", { type: "checkbox", checked: alarm.review?.is_complete });
  const noteInput = createElement("input", { maxlength: 1000, autocomplete: "off" });
  noteInput.addEventListener(
    "keydown",
    (event) => ["Enter", "Escape"].includes(event.key) && !event.isComposing && noteInput.blur(),
  );

  const form = createElement(
    "div",
    { class: "review-form" },
    createElement(
      "div",
      { class: "detail-heading" },
      createSymbol(alarm.priority, translateIdentifier(alarm.priority)),
      createElement("h2", {}, alarm.message),
    ),
    createFactList([
      [_("Alarm"), alarm.id],
      [_("Location"), alarm.location],
      [_("Raised"), formatTime(alarm.raised_ms)],
      [_("Score"), evidence.score.toFixed(2)],
      [_("Verdict"), { confirmed: _("Confirmed"), rejected: _("Rejected") }[alarm.verdict]],
    ]),
    createElement("h3", {}, _("Boxes")),
    createLabelList(editor, alarm.class_names),
    isOperator() && [
      createButton(_("Add a missed object"), () => editor.addLabel(), { icon: "plus", shortcut: "B" }),
      createElement("label", { class: "checkbox" }, completeInput, _("The image shows no other fault")),
      createField(_("Note"), noteInput),
      createElement(
        "p",
        { class: "muted hint" },
        _(
          "Drag a box or its corners, or use the arrow keys; with Shift they resize it. Z zooms to the finding.",
        ),
      ),
    ],
  );

  function readLabels() {
    const [finding, ...addedBoxes] = editor.labels;
    return {
      picture: alarm.picture,
      box: finding.box.some((value, index) => value !== evidence.box[index]) ? finding.box : null,
      class_name: finding.class_name === evidence.class_name ? "" : finding.class_name,
      added_boxes: addedBoxes,
      is_complete: completeInput.checked,
      note: noteInput.value,
    };
  }

  return { image: viewport.element, svg: viewport.svg, form, editor, zoomToBox, isLoaded, readLabels };
}
