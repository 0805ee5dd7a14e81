"""The shop as a user meets it: `runserver`, a worker, and HTTP."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener
from uuid import uuid4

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
    token = re.search(r'name="token" value="([\w-]+)"', visitor.get())[1]
    with ThreadPoolExecutor() as threads:
        clicks = [
            threads.submit(visitor.post, path, email="d@x.org", cents=7, token=token)
            for path in ("/orders", "/orders", "/exports", "/exports")
        ]
    assert [click.result().status for click in clicks] == [200] * 4
    assert "export 2" not in visitor.get()
    server.start()

    answers = [visitor.post("/orders/1/ship") for _ in range(201)]
    assert [answer.status for answer in answers] == [200] * 200 + [503]
    assert int(answers[-1].headers["Retry-After"]) >= 1

    worker = shop.start_worker("--concurrency=1", "--exclude-queues=orders")
    assert wait_for(lambda: visitor.get("/exports/1.csv")) == "order,cents\n1,5\n2,7\n"
    wait_for(lambda: worker.log().count("Subject: Your receipt") == 2, describe=worker.log)
    assert visitor.post("/receipts/1/email", token=uuid4()).status == 200
    wait_for(lambda: worker.log().count("To: a@x.org") == 2, describe=worker.log)
    assert "b@x.org" not in worker.log() + visitor.get()


@pytest.mark.long
def test_sellers_share_shipping_which_can_be_paused_and_get_one_email(make_shop):
    shop, port = make_shop(), free_port()
    shop.start_command("runserver", "--noreload", f"{HOST}:{port}")
    visitor = Visitor(port)
    for seller in ("acme", "potter"):
        visitor.post("/orders", email="a@x.org", cents=5, seller=seller)

    answers = [visitor.post("/orders/1/ship").status for _ in range(161)]
    assert answers == [200] * 160 + [429]
    assert [visitor.post("/orders/2/ship").status for _ in range(3)] == [200] * 3

    assert "Shipping is paused" in shop.manage("carrier", "down")
    worker = shop.start_worker("--pool=threads", "--concurrency=8")
    wait_for(lambda: worker.log().count("Subject: Your receipt") == 2, describe=worker.log)
    assert "shipped" not in visitor.get()
    shop.manage("carrier", "up")
    wait_for(lambda: "To: acme@example.com" in worker.log(), describe=worker.log)
    assert worker.log().count("To: potter@example.com") == 1


@pytest.mark.parametrize("outage", ["stop", "freeze"])
@pytest.mark.long
def test_shipping_in_an_outage_answers_503_and_holds_up_no_order(make_shop, server, outage):
    shop, port = make_shop(), free_port()
    shop.start_command("runserver", "--noreload", f"{HOST}:{port}")
    visitor = Visitor(port)
    visitor.post("/orders", email="a@x.org", cents=5)
    getattr(server, outage)()

    with ThreadPoolExecutor(1) as thread:
        shipping, orders_meanwhile = thread.submit(visitor.post, "/orders/1/ship"), 0
        while not shipping.done():
            assert visitor.post("/orders", email="b@x.org", cents=5).status == 200
            orders_meanwhile += 1

    assert (shipping.result().status, shipping.result().headers["Retry-After"]) == (503, "10")
    assert outage == "stop" or orders_meanwhile > 3


@pytest.mark.long
def test_the_demo_plays_every_scene():
    command = [sys.executable, "-m", "devtools.demo"]
    demo = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "5 other sellers sent an order each. All got in" in demo.stdout
    assert "40 receipts went out" in demo.stdout
