"""Keeps what `get_result` needs in Celery's result backend.

Celery's own result says how a task ended, also when a time limit or a burial ended it. The rest is
in up to three more results, whose ids start with the task's. Each has one kind of writer, so a slow
sender cannot overwrite what a quick worker has recorded.

- `ID.sent` is the sender's, and holds the `Call`.
- `ID.started` is the workers', and holds the `Call` and its `Progress`.
- `ID.replayed` is written when its dead letter is replayed, and holds a `Replay`.
"""

from __future__ import annotations

import json
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

from celery import Celery, Task, states
from celery.backends.base import BaseKeyValueStoreBackend, DisabledBackend
from celery.backends.rpc import RPCBackend
from celery.exceptions import SoftTimeLimitExceeded

from django_celery_watermarks.tasks import json_values
from django_celery_watermarks.tasks.calls import Call
from django_celery_watermarks.tasks.progress import Outcome, Progress, error_of

logger = logging.getLogger("celery_watermarks")

_STATE = "DJANGO_TASK"


class Replay(NamedTuple):
    buried_at: float
    failed_at: float | None
    """The time of the outcome that the replay has made obsolete."""


def can_be_kept(app: Celery) -> bool:
    """`rpc://` answers only the sender, and only once. An eager task stores no result."""
    return not (app.conf.task_always_eager or isinstance(app.backend, DisabledBackend | RPCBackend))


def of(task: Task, task_id: str) -> Records | None:
    """None if this task keeps no results."""
    return Records(task.app, task_id) if not task.ignore_result and can_be_kept(task.app) else None


def lifetime(app: Celery) -> float:
    """How many seconds a result is kept."""
    expires = app.conf.result_expires
    return float(
        (expires.total_seconds() if isinstance(expires, timedelta) else expires) or math.inf
    )


@contextmanager
def best_effort(task_id: str) -> Iterator[None]:
    """Work that has been accepted goes on, even if it cannot be recorded."""
    try:
        yield
    except SoftTimeLimitExceeded:
        raise
    except Exception as error:
        logger.warning(
            "The result backend failed, so get_result may not know all of task %s: %r",
            task_id,
            error,
        )


class Records:
    """Those of one call."""

    def __init__(self, app: Celery, task_id: str) -> None:
        self._app = app
        self._id = task_id

    def write_sent(self, call: Call) -> None:
        self._write("sent", vars(call))
        backend, wait = self._app.backend, (call.run_after or 0) - time.time()
        # The record must not expire while its task waits for its time.
        if wait > 0 and isinstance(backend, BaseKeyValueStoreBackend) and backend.expires:
            key = backend.get_key_for_task(f"{self._id}.sent")
            backend.expire(key, math.ceil(wait + backend.expires))

    def sent(self) -> Call | None:
        found = self._read("sent")
        return Call(**found) if found else None

    def write_started(self, call: Call, progress: Progress) -> None:
        self._write("started", [vars(call), vars(progress)])

    def started(self) -> tuple[Call, Progress] | None:
        found = self._read("started")
        return (Call(**found[0]), Progress(**found[1])) if found else None

    def write_replayed(self, buried_at: float) -> None:
        outcome = self.outcome()
        self._write("replayed", Replay(buried_at, outcome.at if outcome else None))

    def replayed(self) -> Replay | None:
        found = self._read("replayed")
        return Replay(*found) if found else None

    def outcome(self) -> Outcome | None:
        meta = self._app.backend.get_task_meta(self._id, cache=False)
        if meta["status"] not in states.READY_STATES:
            return None
        at, result = _seconds(meta["date_done"]), meta["result"]
        if meta["status"] == states.SUCCESS:
            return Outcome(at, None, json_values.unescaped(result))
        return Outcome(at, error_of(result, meta.get("traceback")))

    def _write(self, kind: str, value: object) -> None:
        # As one string, which every result serializer leaves as it is.
        self._app.backend.store_result(f"{self._id}.{kind}", json.dumps(value), _STATE)

    def _read(self, kind: str) -> Any:
        meta = self._app.backend.get_task_meta(f"{self._id}.{kind}", cache=False)
        return json.loads(meta["result"]) if meta["status"] == _STATE else None


def _seconds(date_done: str | datetime) -> float:
    """Result backends give text or a datetime, which may be naive."""
    moment = datetime.fromisoformat(date_done) if isinstance(date_done, str) else date_done
    return (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp()
