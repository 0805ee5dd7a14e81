"""A real Chromium: the one that `TEST_CHROMIUM` names, or the one on PATH."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import PATIENCE

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
    "--no-first-run",
]


def chromium():
    if named := os.environ.get("TEST_CHROMIUM"):
        return shutil.which(named) or pytest.fail(
            f"TEST_CHROMIUM is {named!r}, which cannot be run."
        )
    if found := next(filter(None, map(shutil.which, _NAMES)), None):
        return found
    give_up = pytest.fail if os.environ.get("TEST_REQUIRE_BROWSER") else pytest.skip
    return give_up("There is no chromium on PATH. Install it, or name it in TEST_CHROMIUM.")


@contextmanager
def open_page(address):
    """It fails if a script raises, a file is missing, or a page asks for another address."""
    program, faults = chromium(), []

    def note_foreign(request):
        if not request.url.startswith(f"{address}/"):
            faults.append(f"asked for {request.url}")

    def note_missing(response):
        if response.status >= 400 and "/static/" in response.url:
            faults.append(f"{response.status} for {response.url}")

    expect.set_options(timeout=PATIENCE * 1000)
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=_QUIET) as browser,
    ):
        page = browser.new_page(base_url=address)
        page.set_default_timeout(PATIENCE * 1000)
        page.on("request", note_foreign)
        page.on("pageerror", faults.append)
        page.on("response", note_missing)
        yield page
    assert faults == []
