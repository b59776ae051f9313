// The filters of the alarm list.

import { createElement, createSelect, renderOnChange, setAttributes, setOptions } from "../dom.js";
import { PRIORITIES } from "../header.js";
import { _, translateIdentifier } from "../i18n.js";
import { server } from "../status.js";
import { createButton } from "../widgets.js";

export const DEFAULT_FILTER = { view: "current", priority: "", kind: "", source: "", search: "" };

/** Return the filter bar, which passes each edit to `changeFilter`, and `update`, which shows a filter. */
export function createFilterBar(changeFilter) {
  const views = {
    current: _("Current"),
    unacknowledged: _("Unacknowledged"),
    suppressed: _("Suppressed"),
    closed: _("Closed"),
  };
  const viewButtons = Object.entries(views).map(([view, label]) =>
    createButton(label, () => changeFilter({ view }), { value: view }),
  );
  const createFilterSelect = (name, label, options) =>
    createSelect(
      { "aria-label": label, onchange: (event) => changeFilter({ [name]: event.target.value }) },
      options,
    );
  const toOption = (identifier) => [identifier, translateIdentifier(identifier)];
  const sourceOptions = server.status.sources.map(({ name }, index) => [index, name]);
  const inputs = {
    priority: createFilterSelect("priority", _("Priority"), [
      ["", _("All priorities")],
      ...PRIORITIES.map(toOption),
    ]),
    kind: createFilterSelect("kind", _("Kind"), []),
    source: createFilterSelect("source", _("Journal"), [["", _("All journals")], ...sourceOptions]),
    search: createElement("input", {
      type: "search",
      maxlength: 200,
      placeholder: _("Search"),
      "aria-label": _("Search"),
      oninput: (event) => changeFilter({ search: event.target.value }),
    }),
  };
  inputs.source.hidden = sourceOptions.length < 2;
  const renderKinds = renderOnChange((kinds) =>
    setOptions(inputs.kind, [["", _("All kinds")], ...kinds.map(toOption)]),
  );

  function update(filter, kinds) {
    renderKinds([...new Set([...kinds, filter.kind])].filter(Boolean));
    for (const button of viewButtons)
      setAttributes(button, { "aria-pressed": String(button.value === filter.view) });
    for (const [name, input] of Object.entries(inputs)) {
      if (input.value !== filter[name]) input.value = filter[name];
    }
  }

  const viewGroup = createElement(
    "div",
    { class: "segmented", role: "group", "aria-label": _("State") },
    viewButtons,
  );
  const element = createElement("div", { class: "toolbar" }, viewGroup, Object.values(inputs));
  return { element, update, searchInput: inputs.search };
}
