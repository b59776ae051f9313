// The language and the colour scheme, which the browser stores.

import { createSelect } from "./dom.js";
import { _, catalog } from "./i18n.js";
import { createIconButton } from "./widgets.js";

const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  document.documentElement.dataset.theme =
    localStorage.getItem("theme") ?? (darkSchemeQuery.matches ? "dark" : "light");
}

/** Apply the stored theme, or else follow that of the system. */
export function followTheme() {
  applyTheme();
  darkSchemeQuery.addEventListener("change", applyTheme);
}

export function createThemeButton() {
  return createIconButton("theme", _("Switch between light and dark"), () => {
    localStorage.setItem("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
    applyTheme();
  });
}

export function createLanguageSelect() {
  const changeLanguage = (event) => {
    localStorage.setItem("language", event.target.value);
    location.reload();
  };
  const attributes = { "aria-label": _("Language"), onchange: changeLanguage };
  return createSelect(attributes, Object.entries(catalog.languages), catalog.language);
}
