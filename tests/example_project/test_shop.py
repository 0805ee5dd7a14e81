"""The shop as a user meets it: `runserver`, a worker, and HTTP."""

import re
import subprocess
import sys
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from devtools import REPOSITORY
from devtools.servers import HOST, free_port
from tests.support.waiting import wait_for


class Visitor:
    def __init__(self, port):
        self._site = f"http://{HOST}:{port}"
        self._opener = build_opener(HTTPCookieProcessor(), ProxyHandler({}))
        self._token = re.search(r'token" value="(\w+)"', wait_for(self.get))[1]

    def get(self, path="/"):
        try:
            with self._opener.open(self._site + path) as response:
                return response.read().decode()
        except OSError:
            return ""

    def post(self, path, **fields):
        form = urlencode({**fields, "csrfmiddlewaretoken": self._token}).encode()
        try:
            response = self._opener.open(self._site + path, form)
        except HTTPError as error:
            response = error
        with response:
            return response


def test_orders_receipts_shipping_and_an_export(make_shop, server):
    shop, port = make_shop(), free_port()
    assert "no issues" in shop.manage("check", "--fail-level=WARNING")
    shop.start_command("runserver", "--noreload", f"{HOST}:{port}")
    visitor = Visitor(port)

    server.stop()
    for email, cents, status in [("a@x.org", 5, 200), ("b@x.org", 10**6, 402), ("c", 5, 400)]:
        assert visitor.post("/orders", email=email, cents=cents).status == status
    assert visitor.post("/orders", email="d@x.org", cents=7).status == 200
    assert visitor.post("/exports").status == 200
    server.start()

    answers = [visitor.post("/orders/1/ship") for _ in range(201)]
    assert [answer.status for answer in answers] == [200] * 200 + [503]
    assert int(answers[-1].headers["Retry-After"]) >= 1

    worker = shop.start_worker("--concurrency=1", "--exclude-queues=orders")
    assert wait_for(lambda: visitor.get("/exports/1.csv")) == "order,cents\n1,5\n2,7\n"
    wait_for(lambda: worker.log().count("Subject: Your receipt") == 2, describe=worker.log)
    assert visitor.post("/receipts/1/email").status == 200
    wait_for(lambda: worker.log().count("To: a@x.org") == 2, describe=worker.log)
    assert "b@x.org" not in worker.log() + visitor.get()


@pytest.mark.long
def test_the_demo_plays_every_scene():
    command = [sys.executable, "-m", "devtools.demo"]
    demo = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "40 receipts went out" in demo.stdout
