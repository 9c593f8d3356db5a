"""A real browser, and names that would do harm if they were taken for markup."""

import shutil
from contextlib import contextmanager

import pytest

HOSTILE = (
    "</script><img src=x onerror=window.hacked=1>",
    '<a href="x">{{7*7}}</a> %{y} &amp; [red]\x1b[2J',
    "<!--<script>",
    "__proto__",
)


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("install chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        # No name resolves, so the browser's own traffic goes nowhere. `other.test` stands for a rebound site.
        names = "--host-resolver-rules=MAP other.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=[names, "--no-proxy-server"])


@contextmanager
def tab(browser):
    """Fails if a script on the page raised, or if a hostile name ran."""
    with browser.new_context(viewport={"width": 1280, "height": 1000}) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors
        assert page.evaluate("() => window.hacked") is None
