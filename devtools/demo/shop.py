"""Sets `example_project` up in this process, and has the ledger record what its tasks do."""

import os
import secrets
import threading
from functools import cache
from typing import Any

import django
from celery import Celery, signals

from celery_watermarks.signals import episode_closed, episode_opened
from devtools.demo.ledger import Entry, Ledger
from devtools.servers import HOST, RedisServer

QUEUE = "orders"
CONTROL_TASK = "the page"


def point_at(broker: RedisServer, ledger_server: RedisServer) -> None:
    """For this process and the workers that it starts."""
    os.environ.update(
        DJANGO_SETTINGS_MODULE="devtools.demo.settings",
        SHOP_BROKER_URL=f"watermarks://{HOST}:{broker.port}/0",
        SHOP_DATABASE=str(ledger_server.directory / "shop.sqlite3"),
        SHOP_SECRET_KEY=secrets.token_urlsafe(),
        DEMO_LEDGER_PORT=str(ledger_server.port),
    )


def set_up() -> Celery:
    from example_project import celery_app

    django.setup()
    return celery_app


@cache
def ledger() -> Ledger:
    return Ledger(int(os.environ["DEMO_LEDGER_PORT"]))


def _name_of(task: Any, args: Any) -> str | None:
    names = {"ship_order": "order {}", "page_operator": CONTROL_TASK, "email_receipt": "receipt {}"}
    name = names.get(task.__name__)
    return name and name.format(*args)


@signals.task_prerun.connect
def record_start(task: Any, args: Any, **_: object) -> None:
    if name := _name_of(task, args):
        ledger().wait_for_permit()
        ledger().write(Entry("started", name, task.request.hostname))
        if ledger().should_hang():
            ledger().write(Entry("hung", name, task.request.hostname))
            threading.Event().wait()


@signals.task_postrun.connect
def record_end(task: Any, args: Any, state: str, **_: object) -> None:
    if state == "SUCCESS" and (name := _name_of(task, args)):
        ledger().write(Entry("completed", name, task.request.hostname))


@signals.worker_ready.connect
def record_ready(sender: Any, **_: object) -> None:
    ledger().write(Entry("ready", worker=sender.hostname))


@episode_opened.connect
def record_opened(depth: int, **_: object) -> None:
    ledger().write(Entry("opened", depth=depth))


@episode_closed.connect
def record_closed(depth: int, **_: object) -> None:
    ledger().write(Entry("closed", depth=depth))
