// One camera's video with its detectors' boxes. An image that is not current is greyed and covered.

import { getJson, sleep } from "../api.js";
import { createBox } from "../boxes.js";
import { createElement, createSvgElement, renderOnChange, setAttributes, setChildren } from "../dom.js";
import { _, formatDuration, translateIdentifier } from "../i18n.js";
import { createIcon } from "../icons.js";
import { server } from "../status.js";

const MAX_IMAGE_AGE_MS = 3000;
const REQUEST_TIMEOUT_MS = 5000;
const RETRY_DELAY_MS = 500;
const AGE_CHECK_PERIOD_MS = 250;

function createResultBoxes({ boxes, is_delayed: isDelayed }, imageHeight) {
  return boxes.map(({ box, class_name: className, is_abnormal: isAbnormal, angle_deg: angleDeg }) => {
    // Switches are close together, so only their angles fit.
    const text = angleDeg === null ? translateIdentifier(className) : `${Math.round(angleDeg)}°`;
    const label = isAbnormal ? `▲ ${text}` : text;
    return createBox(
      box,
      label,
      `${isAbnormal ? "abnormal" : "normal"} ${isDelayed ? "delayed" : ""}`,
      imageHeight,
    );
  });
}

/** Return the tile, which requests frames while the tab is visible, until `signal` aborts. */
export function createCameraTile(camera, signal) {
  const image = createElement("img", { alt: camera.name, hidden: true });
  const overlay = createSvgElement("svg", { "aria-hidden": "true" });
  const cover = createElement("div", { class: "camera-cover" });
  const picture = createElement("div", { class: "camera-picture" }, image, overlay, cover);
  const stateLabel = createElement("span", { class: "camera-state" });
  const caption = createElement("figcaption", {}, createElement("strong", {}, camera.name), stateLabel);
  const tile = createElement("figure", { class: "camera-tile" }, caption, picture);
  const startMs = performance.now();
  let frame = null;
  let arrivalMs = 0; // of the frame at the server, on this page's monotonic clock
  let cause = "";

  const renderState = renderOnChange((state, title, detail) => {
    tile.dataset.state = state;
    stateLabel.textContent = title;
    const message = [
      createIcon(state === "waiting" ? "live" : "warning"),
      createElement("strong", {}, title),
      detail,
    ];
    setChildren(cover, state !== "live" && createElement("p", {}, message));
  });

  function updateState() {
    const ageMs = performance.now() - (frame ? arrivalMs : startMs);
    const isOld = !camera.is_photo && ageMs > MAX_IMAGE_AGE_MS;
    const age = _("Last image {duration} ago", { duration: formatDuration(ageMs) });
    const fault = frame?.results.find((result) => result.fault)?.fault;
    if (server.lostSinceMs !== null) renderState("stale", _("Connection lost"), frame ? age : "");
    else if (!frame && isOld) renderState("stale", _("No image"), cause);
    else if (!frame)
      renderState("waiting", camera.is_photo ? _("Waiting for the next photo") : _("Connecting"), cause);
    else if (isOld) renderState("stale", _("Stale image"), [age, cause].filter(Boolean).join(" · "));
    else if (fault) renderState("fault", _("Camera fault"), translateIdentifier(fault));
    else renderState("live", camera.is_photo ? age : _("Live"), "");
  }

  async function showNextFrame() {
    const requestMs = performance.now();
    const response = await getJson(
      "frame",
      { camera: camera.name, after: frame?.id ?? 0 },
      REQUEST_TIMEOUT_MS,
    );
    cause = response.cause;
    if (!response.frame) return;
    const {
      jpeg,
      age_s: ageS,
      wait_s: waitS,
      size_wh: [width, height],
      results,
    } = response.frame;
    if (jpeg) {
      image.src = `data:image/jpeg;base64,${jpeg}`;
      await image.decode();
      image.hidden = false;
    }
    frame = response.frame;
    arrivalMs = requestMs + 1000 * (waitS - ageS); // The transfer counts towards the age.
    setAttributes(overlay, { viewBox: `0 0 ${width} ${height}` });
    overlay.style.setProperty("--unit", Math.max(width / picture.clientWidth, height / picture.clientHeight));
    setChildren(
      overlay,
      results.map((result) => createResultBoxes(result, height)),
    );
  }

  async function followCamera() {
    while (!signal.aborted) {
      try {
        await (document.hidden ? sleep(RETRY_DELAY_MS) : showNextFrame());
      } catch (error) {
        cause = error.message;
        await sleep(RETRY_DELAY_MS);
      }
      updateState();
    }
  }

  const timer = setInterval(updateState, AGE_CHECK_PERIOD_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  updateState();
  followCamera();
  return tile;
}
