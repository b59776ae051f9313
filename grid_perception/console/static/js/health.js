// The health of each node and of its inputs and links.

import { createElement, renderOnChange, setChildren } from "./dom.js";
import { _, translateIdentifier } from "./i18n.js";
import { createSymbol } from "./icons.js";
import { onStatus, server } from "./status.js";

const SYMBOLS_BY_LEVEL = { ok: "normal", warning: "warning", error: "abnormal", silent: "abnormal" };

/** Return the label of a node name such as "left/safety_detector". */
export function formatNodeName(fullName) {
  const [, namespace, name] = fullName.match(/^(?:(.*)\/)?(.*)$/);
  const labels = {
    switch_detector: _("Switch detector"),
    component_detector: _("Component detector"),
    strand_detector: _("Strand detector"),
    safety_detector: _("Safety detector"),
    alarm_node: _("Alarm node"),
    gateway: _("Gateway"),
  };
  return namespace ? `${labels[name]} (${namespace})` : labels[name];
}

/** Return the [name, symbol, state] of each input or link among a node's diagnostic values. */
function listInputs(values) {
  const names = {
    pose: _("Pose"),
    scada: "SCADA",
    photos: _("Photos"),
    gateway: _("Gateway"),
    journal: _("Journal"),
    mqtt: "MQTT",
    rtu: _("IEC 104 client"),
    server: _("IEC 104 server"),
  };
  const states = {
    ok: ["normal", _("OK")],
    up: ["normal", _("Connected")],
    waiting: ["warning", _("Waiting")],
    connecting: ["warning", _("Connecting")],
    stale: ["abnormal", _("Stale")],
    down: ["abnormal", _("Down")],
    unused: [null, _("Not used")],
  };
  // The gateway's own card lists its links, which the alarm node repeats with a prefix.
  const isInput = ([key, value]) => Object.hasOwn(states, value) && !key.startsWith("gateway_");
  return Object.entries(values)
    .filter(isInput)
    .map(([key, value]) => [names[key] ?? translateIdentifier(key), ...states[value]]);
}

function createInputRow([name, symbol, state]) {
  const children = [
    createElement("span", {}, name),
    createElement("span", {}, state, symbol && createSymbol(symbol)),
  ];
  return createElement("li", { class: symbol ?? "unused" }, children);
}

function createNodeCard({ name, level, message, values }) {
  const levelLabels = { ok: _("OK"), warning: _("Warning"), error: _("Fault"), silent: _("No status") };
  const timing =
    values.inspection_ms && _("{duration} ms per frame", { duration: Math.round(values.inspection_ms) });
  const inputs = listInputs(values);
  return createElement(
    "section",
    { class: `node-card ${level}` },
    createElement(
      "h3",
      {},
      createSymbol(SYMBOLS_BY_LEVEL[level]),
      formatNodeName(name),
      createElement("span", {}, levelLabels[level]),
    ),
    level !== "ok" && createElement("p", {}, message),
    timing && createElement("p", { class: "muted" }, `${timing} · ${values.backend}`),
    inputs.length > 0 && createElement("ul", {}, inputs.map(createInputRow)),
  );
}

export function createHealthPanel(signal) {
  const cards = createElement("div", { class: "node-cards" });
  const render = renderOnChange((nodes) => setChildren(cards, nodes.map(createNodeCard)));
  const markUnknown = ({ name }) => ({ name, level: "silent", message: _("Connection lost"), values: {} });
  onStatus(({ nodes }) => render(server.lostSinceMs === null ? nodes : nodes.map(markUnknown)), signal);
  return createElement("aside", { class: "panel health" }, createElement("h2", {}, _("Health")), cards);
}
