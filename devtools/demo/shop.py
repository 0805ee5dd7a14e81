"""The demo's Celery app. Apart from the ledger, this is what a user would write."""

import threading
import time
from functools import cache
from typing import Any

from celery import Celery, signals

from celery_watermarks import WatermarkTask, install
from celery_watermarks.signals import episode_closed, episode_opened
from devtools.demo.ledger import Entry, Ledger
from devtools.servers import HOST

QUEUE = "orders"
SOFT = 100
HARD = 200
LEASE_SECONDS = 3
ORDER_SECONDS = 0.25

app = Celery("shop")


def configure(port: int) -> None:
    app.conf.update(
        broker_url=f"watermarks://{HOST}:{port}/0",
        broker_transport_options={
            "watermarks": {QUEUE: {"soft": SOFT, "hard": HARD}},
            "lease_seconds": LEASE_SECONDS,
        },
        task_default_queue=QUEUE,
        worker_prefetch_multiplier=1,
        ledger_port=port,
    )
    install(app)


@cache
def ledger() -> Ledger:
    return Ledger(app.conf.ledger_port)


@app.task(base=WatermarkTask, bind=True)
def ship_order(self: WatermarkTask, name: str) -> None:
    worker = self.request.hostname
    ledger().write(Entry("started", name, worker))
    if ledger().should_hang():
        ledger().write(Entry("hung", name, worker))
        threading.Event().wait()
    time.sleep(ORDER_SECONDS)
    ledger().write(Entry("completed", name, worker))


@app.task(base=WatermarkTask, bind=True, control=True)
def page_operator(self: WatermarkTask, name: str) -> None:
    ledger().write(Entry("started", name, self.request.hostname))
    ledger().write(Entry("completed", name, self.request.hostname))


@signals.worker_ready.connect
def record_ready(sender: Any, **_: object) -> None:
    ledger().write(Entry("ready", worker=sender.hostname))


@episode_opened.connect
def record_opened(depth: int, **_: object) -> None:
    ledger().write(Entry("opened", depth=depth))


@episode_closed.connect
def record_closed(depth: int, **_: object) -> None:
    ledger().write(Entry("closed", depth=depth))
