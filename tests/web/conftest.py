import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from pystreams.web.access import TOKEN_VARIABLE
from tests.helpers import DEADLINE
from tests.servers import require


@pytest.fixture(autouse=True)
def no_token_from_outside(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)


@pytest.fixture(scope="module")
def browser():
    """Playwright occupies this thread's event loop until the module ends."""
    chromium = shutil.which("chromium")
    require(None if chromium else "chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """A Chromium tab. A script error or a policy violation fails the test."""
    tab, errors = browser.new_page(viewport={"width": 1440, "height": 800}), []
    tab.set_default_timeout(DEADLINE * 1000)
    expect.set_options(timeout=DEADLINE * 1000)
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
    yield tab
    tab.close()
    assert errors == []
