// The live screen: one tile for each camera, beside the health of the nodes.

import { createElement, renderOnChange, setChildren } from "../dom.js";
import { createHealthPanel } from "../health.js";
import { _ } from "../i18n.js";
import { onStatus, server } from "../status.js";
import { createEmptyState } from "../widgets.js";
import { createCameraTile } from "./camera_tile.js";

export function showLiveScreen(element, query, signal) {
  if (!server.status.nodes) {
    const explanation = _(
      "This console reads journals only. For live video, launch the nodes with console:=true.",
    );
    setChildren(element, createEmptyState("live", _("No live video"), explanation));
    return;
  }
  const grid = createElement("div", { class: "camera-grid" });
  let tileController = new AbortController();
  const renderTiles = renderOnChange((cameras) => {
    tileController.abort();
    tileController = new AbortController();
    const tiles = cameras.map((camera) => createCameraTile(camera, tileController.signal));
    const emptyState = createEmptyState(
      "live",
      _("No camera"),
      _("No detector has reported its camera yet."),
    );
    setChildren(grid, tiles.length ? tiles : emptyState);
  });
  signal.addEventListener("abort", () => tileController.abort());
  setChildren(element, grid, createHealthPanel(signal));
  onStatus((status) => renderTiles(status.cameras), signal);
}
