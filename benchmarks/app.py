"""The app that every peer runs, with the same settings but for its broker."""

import os
import time
from importlib import import_module

from celery import Celery, signals

PEER = os.environ["BENCHMARK_PEER"]
STAMP_EVERY = 20

app = Celery("benchmark", broker=os.environ["BENCHMARK_URL"])
app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True, task_ignore_result=True)

if PEER == "watermarks":
    marks = {
        "*": {"soft": 5_000_000, "hard": 10_000_000, "hard_bytes": "10GB"},
        "full": {"hard": 0},
    }
    app.conf.broker_transport_options = {"watermarks": marks}
    import_module("celery_watermarks").install(app)
elif PEER == "redis-plus":
    import_module("celery_redis_plus")
elif PEER == "ceiling":
    import_module("benchmarks.ceiling").use_for(app)


@app.task(name="noop")
def noop(number):
    pass


@app.task(name="stamp")
def stamp(label):
    """Appends the label and the time, on a clock that all of this machine's processes share."""
    now = time.monotonic()
    with open(os.environ["BENCHMARK_STAMPS"], "a") as stamps:
        print(label, now, file=stamps)


if PEER == "dramatiq":
    _actors_for = import_module("benchmarks.dramatiq_peer").actors_for
    noop, stamp = _actors_for(os.environ["BENCHMARK_URL"], noop, stamp)


def send_backlog(count):
    for number in range(count - 1):
        (noop if number % STAMP_EVERY else stamp).delay(number)
    stamp.delay("last")


@signals.worker_ready.connect
def say_ready(**_):
    if PEER == "ceiling":
        send_backlog(int(os.environ["BENCHMARK_BACKLOG"]))
    stamp("ready")
