// Starts the page, and shows the screen that the URL's fragment names.

import { showAlarmScreen } from "./alarms/screen.js";
import { apiEvents, getJson, sleep } from "./api.js";
import { createBanners } from "./banners.js";
import { bindShortcuts, createElement } from "./dom.js";
import { createHeader } from "./header.js";
import { _, catalog } from "./i18n.js";
import { showLiveScreen } from "./live/screen.js";
import { followTheme } from "./preferences.js";
import { showReviewScreen } from "./review/screen.js";
import { loadSession, requestLogin } from "./session.js";
import { showSiteScreen } from "./site/screen.js";
import { fetchStatus, followStatus } from "./status.js";
import { createErrorMessage } from "./widgets.js";

const RETRY_DELAY_MS = 2000;

async function connect() {
  const errorMessage = document.body.appendChild(createErrorMessage());
  for (;;) {
    try {
      Object.assign(catalog, await getJson("translations"));
      document.documentElement.lang = catalog.language.replace("_", "-");
      await loadSession();
      await fetchStatus();
      return errorMessage.remove();
    } catch (error) {
      errorMessage.textContent = error.message;
      await sleep(RETRY_DELAY_MS);
    }
  }
}

followTheme();
await connect();

// Each `show` fills an element, given the fragment's query, and stops its activity when a signal aborts.
const screens = {
  alarms: { title: _("Alarms"), show: showAlarmScreen },
  live: { title: _("Live"), show: showLiveScreen },
  site: { title: _("Site"), show: showSiteScreen },
  review: { title: _("Review"), show: showReviewScreen },
};
const header = createHeader(screens);
let screenElement = createElement("main");
let screenController = new AbortController();

function showScreen() {
  const [path, query] = location.hash.slice(2).split("?");
  const name = Object.hasOwn(screens, path) ? path : "alarms";
  screenController.abort();
  screenController = new AbortController();
  const element = createElement("main", { class: `${name}-screen`, "aria-label": screens[name].title });
  screenElement.replaceWith(element);
  screenElement = element;
  header.markScreen(name);
  screens[name].show(element, new URLSearchParams(query), screenController.signal);
}

document.body.append(header.element, createBanners(), screenElement);
bindShortcuts(
  Object.fromEntries(
    Object.keys(screens).map((name, index) => [index + 1, () => (location.hash = `#/${name}`)]),
  ),
);
apiEvents.addEventListener("unauthorized", requestLogin);
addEventListener("hashchange", showScreen);
showScreen();
followStatus();
