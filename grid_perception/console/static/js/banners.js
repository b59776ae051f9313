// The banners that say, on every screen, that what is shown may be outdated or incomplete.

import { createElement, renderOnChange, setChildren } from "./dom.js";
import { formatNodeName } from "./health.js";
import { _, formatTime } from "./i18n.js";
import { createIcon } from "./icons.js";
import { onStatus, server } from "./status.js";

/** Return the [level, title, detail] of each banner. */
function listBanners({ sources, nodes }) {
  if (server.lostSinceMs !== null) {
    const detail = _("Nothing on this page has been updated since {time}.", {
      time: formatTime(server.lostSinceMs),
    });
    return [["error", _("Connection lost"), detail]];
  }
  const banners = sources
    .filter((source) => source.error)
    .map(({ name, error }) => ["error", _("The journal {name} cannot be read", { name }), error]);
  const silentNames = (nodes ?? [])
    .filter((node) => node.level === "silent")
    .map((node) => formatNodeName(node.name));
  if (silentNames.length) {
    banners.push([
      "error",
      _("No status from: {names}", { names: silentNames.join(", ") }),
      _("New faults may raise no alarm."),
    ]);
  }
  const idleNames = sources
    .filter((source) => !(source.has_writer || source.is_recording || source.error))
    .map(({ name }) => name);
  if (!nodes && idleNames.length) {
    const detail = _("No alarm node is writing to {names}, so no new alarms will appear.", {
      names: idleNames.join(", "),
    });
    banners.push(["info", _("Not live"), detail]);
  }
  for (const { name } of sources.filter((source) => !source.is_writable)) {
    banners.push(["info", _("Read-only"), _("The alarms of {name} cannot be changed.", { name })]);
  }
  return banners;
}

function createBanner([level, title, detail]) {
  const children = [
    createIcon(level === "error" ? "warning" : "info"),
    createElement("strong", {}, title),
    createElement("span", {}, detail),
  ];
  return createElement(
    "p",
    { class: `banner ${level}`, role: level === "error" ? "alert" : "status" },
    children,
  );
}

export function createBanners() {
  const container = createElement("div", { class: "banners" });
  const render = renderOnChange((banners) => setChildren(container, banners.map(createBanner)));
  onStatus((status) => {
    document.body.classList.toggle("is-disconnected", server.lostSinceMs !== null);
    render(listBanners(status));
  });
  return container;
}
