"""Decides for how long a send waits for a Redis that does not answer."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from celery import Celery
from celery._state import get_current_worker_task
from kombu.exceptions import OperationalError

from celery_watermarks import apps
from celery_watermarks.records import Admission
from celery_watermarks.store.redis.send_clock import SendClock
from celery_watermarks.store.redis.server import outlasting_outages

_LONGEST_OUTAGE_SECONDS = 60 * 60.0


def waiting_for_redis(app: Celery, admission: Admission) -> AbstractContextManager[None]:
    """New work has `send_timeout`. If a continuation gave up, Celery would drop its workflow."""
    if admission is not Admission.CONTINUATION:
        return SendClock(OperationalError)
    return outlasting(app, _LONGEST_OUTAGE_SECONDS) if get_current_worker_task() else nullcontext()


def outlasting(app: Celery, seconds: float) -> AbstractContextManager[None]:
    # With alternate brokers it is better to let Kombu go on to the next.
    if apps.uses_watermarks(app) and not has_alternates(app.pool.connection):
        return outlasting_outages(seconds)
    return nullcontext()


def has_alternates(connection: Any) -> bool:
    # Making the transport folds a list of Sentinels, or of a Cluster's nodes, into one address.
    return bool(connection.transport and connection.alt)
