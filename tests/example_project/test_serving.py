"""`scripts/demo --serve`, used as it says."""

import os
import re
import signal
import socket
import sys

import pytest
from playwright.sync_api import expect

from devtools import REPOSITORY
from devtools.processes import end, spawn
from tests.support.browser import chromium, open_page
from tests.support.waiting import PATIENCE, wait_for


@pytest.mark.long
def test_it_serves_the_shop_and_its_admin_until_interrupted(tmp_path):
    chromium()
    log = tmp_path / "demo.log"
    with log.open("wb") as output:
        command = [sys.executable, "-m", "devtools.demo", "--serve"]
        demo = spawn(command, cwd=REPOSITORY, stdout=output, stderr=output)
    try:
        wait_for(lambda: "Ctrl-C" in log.read_text(), 2 * PATIENCE, log.read_text)
        printed = dict(re.findall(r"^(\w+)  +(\S+)$", log.read_text(), re.MULTILINE))
        host, port = re.fullmatch(r"http://(127\.0\.0\.1):(\d+)/", printed["Shop"]).groups()
        with open_page(printed["Shop"].rstrip("/")) as page:
            assert page.goto(printed["Shop"]).ok
            page.goto(f"{printed['Admin']}django_celery_watermarks/deadletter/")
            for field in ("Username", "Password"):
                page.get_by_label(field).fill(printed[field])
            page.get_by_role("button", name="Log in").click()
            late = page.locator("#wm-groups tr", has_text="ship_order")
            late.get_by_role("link", name="Replay").click()
            page.get_by_label("Pass the hard mark").check()
            page.get_by_role("button", name="Yes").click()
            expect(page.locator(".messagelist")).to_have_text("Replayed 14 of 14 dead letters.")

            os.kill(int(re.search(r"`kill (\d+)`", log.read_text())[1]), signal.SIGTERM)
            page.goto(f"{printed['Admin']}django_celery_watermarks/outboxmessage/")
            expect(page.locator(".wm-why").first).to_have_text("The broker cannot take it for now.")
            wait_for(lambda: "Redis is back" in log.read_text(), 2 * PATIENCE, log.read_text)
            expect(page.locator("#wm-live")).to_contain_text("Nothing is pending")

        demo.send_signal(signal.SIGINT)
        assert demo.wait(PATIENCE) == 130
    finally:
        end(demo)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, int(port)))
