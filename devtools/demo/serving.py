"""Leaves the shop and its admin running on loopback, under light traffic."""

import itertools
import logging
import random
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.contrib.auth.models import User
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.handlers.wsgi import WSGIHandler
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from kombu.exceptions import OperationalError

from celery_watermarks import WatermarksError, queue_status
from devtools.demo.fleet import Fleet
from devtools.demo.scenes import BIG_SELLER, CUSTOMER, HARD, SMALL_SELLERS, SceneFailed, require
from devtools.servers import HOST, RedisServer
from example_project import celery_app
from example_project.shop import checkout, tasks
from example_project.shop.models import Order

USERNAME = "operator"
ORDERS_A_SECOND = 2
RUSH_EVERY = 30 * ORDERS_A_SECOND
OUTAGE_SECONDS = 30
MISSING = 10**9

_LETTERS = {"missing receipts": 120, "late shipments": 14, "ledger entries": 3, "coupons": 6}
_PATIENCE_SECONDS = 120


def serve(server: RedisServer, fleet: Fleet, port: int) -> int:
    """Until interrupted."""
    password = secrets.token_urlsafe(12)
    User.objects.create_superuser(USERNAME, password=password)
    try:
        with _web_server(port) as address:
            print("Starting the workers, and making some dead letters.", flush=True)
            fleet.start()
            _make_dead_letters(fleet)
            print(
                f"\nShop      {address}/\nAdmin     {address}/admin/\n"
                f"Username  {USERNAME}\nPassword  {password}\n\n"
                f"To see the outbox at work, stop Redis with `kill {server.pid}`. "
                f"It comes back after {OUTAGE_SECONDS} s.\n"
                "One seller has a rush every 30 s. Ctrl-C stops it all, and deletes its data.",
                flush=True,
            )
            _trade(server, fleet)
    except SceneFailed as failure:
        fleet.report(str(failure))
    return 1


@contextmanager
def _web_server(port: int) -> Iterator[str]:
    logging.getLogger("django.server").setLevel(logging.ERROR)
    try:
        server = ThreadedWSGIServer((HOST, port), WSGIRequestHandler)
    except (OSError, OverflowError) as error:
        raise SceneFailed(f"cannot listen on port {port} ({error}); give another --port") from error
    with server:
        server.set_app(StaticFilesHandler(WSGIHandler()))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def _make_dead_letters(fleet: Fleet) -> None:
    """The late shipments succeed when they are replayed. The others die again."""
    for number in range(_LETTERS["missing receipts"]):
        tasks.email_receipt.delay(MISSING + number)
    for _ in range(_LETTERS["late shipments"]):
        tasks.ship_order.apply_async([checkout.place_order(CUSTOMER, 999).pk], expires=0.001)
    for number in range(_LETTERS["ledger entries"]):
        tasks.post_to_ledger.delay(MISSING + number, cents=2_500)
    for _ in range(_LETTERS["coupons"]):
        celery_app.send_task("example_project.shop.tasks.send_coupon", [CUSTOMER])
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while sum(status.dead for status in queue_status(celery_app)) < sum(_LETTERS.values()):
        require(time.monotonic() < deadline, f"waited {_PATIENCE_SECONDS} s for dead letters")
        _pause(fleet)


def _trade(server: RedisServer, fleet: Fleet) -> None:
    """Orders are taken whether or not Redis is up. Only their shipping needs it."""
    stopped_at = None
    for number in itertools.count():
        is_rush = number % RUSH_EVERY == 0
        seller = BIG_SELLER if is_rush else random.choice(SMALL_SELLERS)
        order = checkout.place_order(CUSTOMER, random.randrange(500, 9_000), seller=seller)
        if server.pid:
            _ship(order, times=HARD if is_rush else 1)
        elif stopped_at is None:
            stopped_at = time.monotonic()
            print(
                "Redis has stopped. Orders go on, and their tasks wait in the outbox.", flush=True
            )
        elif time.monotonic() >= stopped_at + OUTAGE_SECONDS:
            server.start()
            stopped_at = None
            print(f"Redis is back. Stop it again with `kill {server.pid}`.", flush=True)
        _pause(fleet)


def _ship(order: Order, times: int) -> None:
    """Until the queue refuses."""
    with suppress(OperationalError, WatermarksError):
        for _ in range(times):
            checkout.ship(order)


def _pause(fleet: Fleet) -> None:
    crashed = fleet.crashed()
    require(not crashed, f"{' and '.join(crashed)} exited unasked")
    time.sleep(1 / ORDERS_A_SECOND)
