"""Headless Chromium, and the shape of a result."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

Figure = tuple[str, float, float, str]  # what was measured, its value, its limit and their unit


@contextmanager
def chromium() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright  # noqa: PLC0415 (the other commands do without it)

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_context(viewport={"width": 1440, "height": 900})
        browser.close()
