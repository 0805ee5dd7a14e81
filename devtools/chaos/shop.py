"""The Celery app, and its tasks."""

import os
import random
import time

import django
import time_machine
from celery import Celery, signals

import celery_watermarks
from devtools.chaos import settings
from devtools.chaos.ledger import Ledger, tag_in

if skew := float(os.environ.get("CHAOS_CLOCK_SKEW", 0)):
    time_machine.travel(time.time() + skew, tick=True).start()

os.environ["DJANGO_SETTINGS_MODULE"] = settings.__name__
app = Celery("chaos", task_cls="celery_watermarks:WatermarkTask")
app.config_from_object(settings, namespace="CELERY")
django.setup()

ledger = Ledger(settings.LEDGER_PORT)

# The old worker has these tasks without their options. If it could claim one, it would run it.
THROTTLED, ORDERED, current_tenant = {}, {}, lambda: None
if settings.HAS_FLOW_CONTROL and hasattr(celery_watermarks, "Throttle"):
    slots = celery_watermarks.Throttle("slots", concurrency=settings.SLOTS_PER_KEY, by="key")
    THROTTLED, ORDERED = {"throttles": [slots]}, {"ordered_by": "key"}
    current_tenant = celery_watermarks.current_tenant


@signals.task_prerun.connect
def check_tenant(task_id, **_):
    if (current_tenant() or None) != tag_in(task_id, "tenant"):
        ledger.note_wrong_tenant(task_id)


@app.task(name="step", bind=True)
def step(task):
    # A few take long enough to be running when a fault strikes.
    time.sleep(0.3 if random.random() < 0.005 else 0.001)
    ledger.note_completed(task.request.id)


@app.task(name="at_most_once", bind=True, acks_late=False, ignore_result=True)
def at_most_once(task):
    ledger.note_early_start(task.request.id)
    time.sleep(0.3 if random.random() < 0.05 else 0.001)
    ledger.note_completed(task.request.id)


@app.task(name="retry_once", bind=True, ignore_result=True)
def retry_once(task):
    if not task.request.retries:
        raise task.retry(countdown=0)
    ledger.note_completed(task.request.id)


@app.task(name="throttled", bind=True, ignore_result=True, **THROTTLED)
def throttled(task, key):
    time.sleep(0.3 if random.random() < 0.02 else 0.02)
    ledger.note_completed(task.request.id)


@app.task(name="ordered", bind=True, ignore_result=True, **ORDERED)
def ordered(task, key, predecessor, retries, fails):
    ledger.note_ordered_start(task.request.id, predecessor)
    time.sleep(0.3 if random.random() < 0.01 else 0.002)
    if task.request.retries < retries:
        # A countdown is by the sender's clock, and would hold the key for five minutes.
        raise task.retry(countdown=0 if skew else random.choice([0, 0.2]))
    if fails:
        ledger.note_raised(task.request.id)
        raise ValueError("This task was sent to fail.")
    ledger.note_completed(task.request.id)


@app.task(name="fail", bind=True, ignore_result=True)
def fail(task):
    ledger.note_raised(task.request.id)
    raise ValueError("This task always fails.")
