"""The patches and signal receivers that a worker or beat needs, and the checks of them.

The rest of a worker is built from Celery's extension points: see `bootstep.py`. Each wrapper's
docstring gives its reason, and each leaves an app alone that does not use us.
"""

from __future__ import annotations

import logging
import sys
from functools import cache
from typing import Any

from celery import Celery, current_app, signals
from celery.backends.base import Backend
from celery.backends.redis import RedisBackend
from celery.canvas import Signature

from celery_watermarks import apps, archives
from celery_watermarks.compat import beat, bodies, chords, overdrawing
from celery_watermarks.compat.patching import Method, wrap
from celery_watermarks.producer import context
from celery_watermarks.records import Admission
from celery_watermarks.wording import escape_arguments
from celery_watermarks.worker import maintenance, startup


@cache
def apply() -> None:
    """Those that need nothing of Celery's worker imported. A spawned child needs them too."""
    wrap(Signature, "delay", chords.send_body)
    wrap(Backend, "chord_error_from_stack", chords.fail_chord, "callback")
    wrap(RedisBackend, "on_chord_part_return", chords.return_part, "request")
    wrap(RedisBackend, "_create_client", overdrawing.create_client)
    for signal, receiver in (
        (signals.worker_init, _on_worker_init),
        (signals.worker_process_init, _on_child_init),
        (signals.worker_ready, startup.on_worker_ready),
        (signals.beat_init, _on_beat_init),
    ):
        signal.connect(receiver, weak=False)


def apply_for_leases() -> None:
    """Those of a worker that consumes from us."""
    _apply_to_worker()
    _apply_to_batches_if_loaded()


@cache
def _apply_to_worker() -> None:
    from celery.worker import control

    wrap(control, "_revoke", _revoke, "state")
    # A message's id, name and arguments must not forge a line of the log.
    for name in ("celery.app.trace", "celery.worker.request", "celery.worker.strategy"):
        logging.getLogger(name).addFilter(escape_arguments)


def _revoke(original: Method, state: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Frees a scheduled task's place as it is revoked. Celery has no signal for that command."""
    maintenance.wake_all_of(state.app)
    return original(state, *args, **kwargs)


@cache
def apply_for_burials() -> None:
    """That of a worker whose dead tasks are kept, on any broker."""
    from celery.worker.request import Request

    from celery_watermarks.compat import own_requests

    wrap(Request, "maybe_expire", own_requests.maybe_expire)


def _apply_to_batches_if_loaded() -> None:
    if "celery_batches" in sys.modules:
        _apply_to_batches()


@cache
def _apply_to_batches() -> None:
    from celery.concurrency.base import BasePool

    from celery_watermarks.compat import batches

    task_class = sys.modules["celery_batches"].Batches
    wrap(task_class, "__call__", batches.call)
    wrap(task_class, "flush", batches.flush, "requests")
    wrap(BasePool, "apply_async", batches.apply_async, "target")


@cache
def _apply_to_schedulers() -> None:
    """Those of django-celery-beat and RedBeat inherit these."""
    from celery.beat import Scheduler

    wrap(Scheduler, "is_due", beat.is_due, "entry")
    wrap(Scheduler, "apply_async", beat.send_run, "entry")


def _uses_us(app: Celery) -> bool:
    """Whether it has our broker, or on another one our marks, our task class or an archive."""
    return (
        apps.uses_watermarks(app)
        or apps.reads_watermarks(app)
        or apps.behind(app) in apps.installed
        or archives.of(app) is not None
        or any(isinstance(task, apps.HasTaskOptions) for task in app.tasks.values())
    )


def _on_worker_init(sender: Any, **_: Any) -> None:
    app = sender.app
    if _uses_us(app):
        startup.note_worker(sender)
    if app in apps.installed:
        bodies.mark_bodies(app)
    if apps.reads_watermarks(app) or archives.of(app) is not None:
        # By name, so that a producer does not import the worker.
        app.steps["worker"].add("celery_watermarks.compat.bootstep:Watermarks")


def _on_child_init(sender: Any = None, **_: Any) -> None:
    """A child that was spawned rather than forked has imported everything afresh."""
    app = apps.behind(current_app)
    if app in apps.installed:
        bodies.mark_bodies_in_child(app, sender)
    if apps.reads_watermarks(app):
        _apply_to_batches_if_loaded()


def _on_beat_init(sender: Any, **_: Any) -> None:
    if _uses_us(sender.app):
        # For as long as its thread lives, which with `worker --beat` may be inside a worker.
        context.Sender(apps.behind(sender.app), Admission.ORDINARY).__enter__()
    if apps.uses_watermarks(sender.app):
        _apply_to_schedulers()
