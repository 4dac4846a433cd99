"""The page in a real browser. With OPWEAVE_REQUIRE_BROWSER=1, a missing one fails instead of skipping."""

import importlib
import importlib.util
import os
import re
import shutil

import pytest


@pytest.fixture(scope="module")
def playwright():
    missing = pytest.fail if os.environ.get("OPWEAVE_REQUIRE_BROWSER") == "1" else pytest.skip
    if importlib.util.find_spec("playwright") is None:
        missing("the browser tests need the Python package playwright")
    if shutil.which("chromium") is None:
        missing("the browser tests need chromium on PATH")
    return importlib.import_module("playwright.sync_api")


@pytest.fixture(scope="module")
def expect(playwright):
    playwright.expect.set_options(timeout=30_000)
    return playwright.expect


# Not for the session: Playwright's event loop would stay running under other tests.
@pytest.fixture(scope="module")
def browser(playwright):
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_context(viewport={"width": 1400, "height": 900})


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", lambda dialog: errors.append(dialog.message))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def box(page):
    """Finds the first box with a title."""

    def find(title):
        exactly = re.compile(f"^{re.escape(title)}$")
        return page.locator(".box", has=page.locator(".title", has_text=exactly)).first

    return find


@pytest.fixture
def press(page):
    """Clicks the first button with a name."""
    return lambda name: page.get_by_role("button", name=name, exact=True).first.click()
