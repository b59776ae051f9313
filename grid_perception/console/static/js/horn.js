// The audible signal. It sounds for a new high-priority alarm, until it is silenced or all are acknowledged.

import { createElement, renderOnChange, setChildren } from "./dom.js";
import { _ } from "./i18n.js";
import { onStatus, server } from "./status.js";
import { createButton, createIconButton } from "./widgets.js";

const REPEAT_PERIOD_MS = 3000;
const TONES_HZ = [880, 660, 880];
const TONE_DURATION_S = 0.18;

function playTones(audioContext) {
  const gain = new GainNode(audioContext, { gain: 0.25 });
  gain.connect(audioContext.destination);
  TONES_HZ.forEach((frequency, index) => {
    const oscillator = new OscillatorNode(audioContext, { type: "triangle", frequency });
    const startS = audioContext.currentTime + index * (TONE_DURATION_S + 0.04);
    oscillator.connect(gain);
    oscillator.start(startS);
    oscillator.stop(startS + TONE_DURATION_S);
  });
}

/** Start the signal, and return its control. Muting is not stored, so that the next shift has sound. */
export function createHorn() {
  const container = createElement("div", { class: "horn" });
  const audioContext = new AudioContext();
  let silencedRevision = server.status.annunciation_revision;
  let isMuted = false;
  let lastPlayMs = -Infinity;

  const silence = () => {
    silencedRevision = server.status.annunciation_revision;
    update();
  };
  const toggleMute = () => {
    isMuted = !isMuted;
    update();
  };
  const render = renderOnChange((state) => {
    const hadFocus = container.contains(document.activeElement);
    const createControl = {
      // Browsers play no sound before the first click or key press.
      blocked: () =>
        createButton(_("Enable sound"), () => audioContext.resume(), { icon: "muted", class: "caution" }),
      muted: () => createButton(_("Sound is off"), toggleMute, { icon: "muted", class: "caution" }),
      sounding: () => createButton(_("Silence"), silence, { icon: "sound", class: "urgent" }),
      ready: () => createIconButton("sound", _("Turn the sound off"), toggleMute),
    }[state];
    setChildren(container, createControl());
    if (hadFocus) container.firstChild.focus();
  });

  function update() {
    const { annunciation_revision: revision, unacknowledged } = server.status;
    const isSounding = revision > silencedRevision && unacknowledged.high > 0;
    const isBlocked = audioContext.state !== "running";
    render(isMuted ? "muted" : isBlocked ? "blocked" : isSounding ? "sounding" : "ready");
    if (isSounding && !isMuted && !isBlocked && performance.now() - lastPlayMs >= REPEAT_PERIOD_MS) {
      lastPlayMs = performance.now();
      playTones(audioContext);
    }
  }

  // The control is replaced only after the click, which would otherwise reach its successor.
  for (const eventName of ["click", "keyup"])
    document.addEventListener(eventName, () => audioContext.resume());
  audioContext.addEventListener("statechange", update);
  onStatus(update);
  return container;
}
