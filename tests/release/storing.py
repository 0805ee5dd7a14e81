"""Writes `stored/VERSION`: a Redis dump and a database, with messages in every state."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

import redis
from kombu import Exchange, Queue

from devtools.servers import HOST, RedisServer

STORED = Path(__file__).with_name("stored")
TRACEBACK = "Traceback (most recent call last):\n" + "  a frame\n" * 50


def fill():
    from django.core.management import call_command
    from django.db import transaction

    from celery_watermarks import QueueSaturated, dead_letters
    from celery_watermarks.operations import control
    from celery_watermarks.records import Death
    from tests.release.site import app, mailbox, note, note_once, note_slowly

    app.conf.broker_transport_options = {
        "watermarks": {"*": {"soft": 50, "hard": 100}, "full": {"hard": 0}},
        "idempotency_seconds": 3 * 10**8,
        "node_name": "producer",
    }
    call_command("migrate", verbosity=0)
    connection = app.connection()
    queue = Queue("celery")(connection.channel())

    note.delay("archived letter")
    queue.get().reject()
    dead_letters.archive_all(app)
    note.delay("letter in Redis")
    queue.channel.qos.bury(queue.get().delivery_tag, Death("failed", traceback=TRACEBACK))
    note.delay("parked")
    queue.channel.qos.park(queue.get().delivery_tag, "note", 3 * 10**8)
    note.delay("leased")
    queue.get()
    note.delay("redelivered")
    queue.get().requeue()

    note.delay("ready")
    note.apply_async(["low priority"], priority=9)
    note.apply_async(["pickled"], serializer="pickle", compression="gzip")
    note.apply_async(["control"], control=True)
    note.apply_async(["due"], countdown=5)
    note.apply_async(["far off"], countdown=3 * 10**9)
    note.apply_async(["revoked"], countdown=5).revoke()
    note.apply_async(["keyed"], idempotency_key="key")
    (note.s("chain") | note.s("goes on")).delay()
    note.apply_async(["paused"], queue="paused")
    control.pause(app, "paused")
    Queue("bound", Exchange("topics", "topic"), "a.*")(connection.channel()).declare()
    with suppress(QueueSaturated):
        note.apply_async(["refused"], queue="full")

    for n in (1, 2):
        note.apply_async([f"ordered {n}"], queue="flow", tenant="acme", ordering_key="key")
        note_slowly.apply_async([f"throttled {n}"], queue="flow")
    Queue("flow")(connection.channel()).get()
    note.apply_async(["merged away"], queue="flow", unique_key="key", countdown=5)
    note.apply_async(["merged"], queue="flow", unique_key="key", countdown=5)
    control.pause_task(app, note_once.name)
    note_once.apply_async(["of a paused task"], queue="flow")

    note_once.apply(["already committed"], task_id="once")
    note_once.apply_async(["run twice"], task_id="once")
    note.delay_on_commit("delivered row")
    call_command("watermarks_relay", "--once")
    with transaction.atomic():
        note.delay_on_commit("pending row")
        note.apply_async(["paced row"], queue="full", on_saturated="spill")

    mailbox.ack_up_to(mailbox.send("acknowledged"))
    mailbox.send({"order": 1}, idempotency_key="hook")


def main():
    folder = STORED / version("celery-watermarks")
    folder.mkdir(parents=True)
    # Every later Redis can load the oldest one's dump.
    with RedisServer(release="redis-7.0") as server:
        database = server.directory / "database"
        os.environ["STORED_URL"] = f"watermarks://{HOST}:{server.port}/0"
        os.environ["STORED_DATABASE"] = str(database)
        fill()
        redis.Redis(HOST, server.port).save()
        shutil.copy(server.directory / "dump.rdb", folder)
        with closing(sqlite3.connect(database)) as opened:
            (folder / "database.sql").write_text("\n".join(opened.iterdump()) + "\n")


if __name__ == "__main__":
    main()
