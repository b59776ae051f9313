"""Isolates the console's tests from the user's accounts, and provides the browser."""

import shutil

import pytest

from ros_rig import TIMEOUT_S


@pytest.fixture(scope="module", autouse=True)
def _isolated_config_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


# With a wider scope, Playwright's event loop would still be running when other tests call asyncio.run.
@pytest.fixture(scope="module")
def browser():
    """Yield the system's Chromium, or skip the test."""
    sync_api = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs Chromium")
    sync_api.expect.set_options(timeout=1000 * TIMEOUT_S)
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, timeout=1000 * TIMEOUT_S)


@pytest.fixture
def open_page(browser):
    """Yield a function that opens a URL in a new browser profile.

    The test fails on a script error, a violation of the content security policy or a request to another host.
    """
    contexts, problems = [], []

    def open_url(url, **context_options):
        contexts.append(browser.new_context(**{"locale": "en-US", **context_options}))
        contexts[-1].set_default_timeout(1000 * TIMEOUT_S)
        page = contexts[-1].new_page()
        own_prefixes = ("/".join(url.split("/")[:3]), "data:", "blob:")
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.on(
            "request", lambda request: request.url.startswith(own_prefixes) or problems.append(request.url)
        )
        page.goto(url)
        return page

    yield open_url
    for context in contexts:
        context.close()
    assert problems == []
