"""The app of every worker and sender. Only on `watermarks://` do its tasks have flow control."""

import json
import os
import time
from importlib import import_module

from celery import Celery, signals

from benchmarks.flow.records import Run, append

URL = os.environ["BENCHMARK_URL"]
IS_OURS = URL.startswith("watermarks")
DIRECTORY = os.environ["BENCHMARK_DIRECTORY"]

app = Celery("benchmark", broker=URL)
app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True, task_ignore_result=True)

THROTTLED, ORDERED = {}, {}
if IS_OURS:
    ours = import_module("celery_watermarks")
    app.conf.broker_transport_options = json.loads(os.environ["BENCHMARK_OPTIONS"])
    ours.install(app)
    THROTTLED = {"base": ours.WatermarkTask, "throttles": [ours.Throttle("api", rate="100/s")]}
    ORDERED = {"base": ours.WatermarkTask, "ordered_by": "key"}


def _sleep(number, seconds):
    started = time.monotonic()
    time.sleep(seconds)
    append(DIRECTORY, Run(number, started, time.monotonic()))


@app.task(name="sleep")
def sleep(number, seconds):
    _sleep(number, seconds)


@app.task(name="throttled", **THROTTLED)
def throttled(number, seconds):
    _sleep(number, seconds)


def _note_some(number):
    """Most leave no record, so that the broker's part is what is measured."""
    if number % 20 == 0:
        now = time.monotonic()
        append(DIRECTORY, Run(number, now, now))


@app.task(name="noop")
def noop(number, key):
    _note_some(number)


@app.task(name="ordered", **ORDERED)
def ordered(number, key):
    _note_some(number)


@signals.worker_ready.connect
def say_ready(**_):
    open(os.path.join(DIRECTORY, f"ready-{os.getpid()}"), "w").close()
