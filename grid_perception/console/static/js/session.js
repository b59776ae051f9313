// Who is using the page, and the log-in dialog.

import { getJson, sendJson } from "./api.js";
import { createElement } from "./dom.js";
import { _ } from "./i18n.js";
import { createLanguageSelect } from "./preferences.js";
import { createErrorMessage, createField } from "./widgets.js";

export const session = { has_accounts: false, name: "", role: "" };
let pendingLogin = null;

export function isOperator() {
  return session.role === "operator";
}

/** Read the session, after a log-in if there is none. */
export async function loadSession() {
  Object.assign(session, { role: "" }, await getJson("session"));
  if (!session.role) await requestLogin();
  if (!session.has_accounts) session.name = localStorage.getItem("operator") ?? session.name;
}

/** Set the name that the journal records while the console has no accounts. */
export function setOperatorName(name) {
  session.name = name;
  localStorage.setItem("operator", name);
}

export async function logOut() {
  await sendJson("session", {}, "DELETE");
  location.reload();
}

/** Show the log-in dialog over the page, whose inputs it preserves, and resolve after the log-in. */
export function requestLogin() {
  pendingLogin ??= new Promise(showLoginDialog).finally(() => (pendingLogin = null));
  return pendingLogin;
}

function showLoginDialog(resolve) {
  const nameInput = createElement("input", {
    autocomplete: "username",
    autocapitalize: "none",
    maxlength: 64,
    required: true,
  });
  const passwordInput = createElement("input", {
    type: "password",
    autocomplete: "current-password",
    maxlength: 256,
    required: true,
  });
  const errorMessage = createErrorMessage();
  const submitButton = createElement("button", { class: "primary" }, _("Log in"));
  if (session.name)
    errorMessage.textContent = _("The session has ended. No alarms are shown until you log in.");

  async function submit(event) {
    event.preventDefault();
    submitButton.disabled = true;
    try {
      const previousName = session.name;
      const previousRole = session.role;
      await sendJson("session", { name: nameInput.value, password: passwordInput.value });
      Object.assign(session, await getJson("session"));
      if (previousName && (previousName !== session.name || previousRole !== session.role)) location.reload();
      dialog.remove();
      resolve();
    } catch (error) {
      errorMessage.textContent = error.message;
      passwordInput.select();
    }
    submitButton.disabled = false;
  }

  const dialog = createElement(
    "dialog",
    { class: "login", "aria-label": _("Log in"), onclose: () => dialog.isConnected && dialog.showModal() },
    createElement(
      "form",
      { onsubmit: submit },
      createElement("h1", {}, createElement("img", { src: "icon.svg", alt: "" }), "Grid Perception"),
      createField(_("Name"), nameInput),
      createField(_("Password"), passwordInput),
      errorMessage,
      createElement("footer", {}, createLanguageSelect(), submitButton),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
