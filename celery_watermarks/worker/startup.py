"""Prepares a worker, and says which guarantees its settings give."""

from __future__ import annotations

import logging
import sys
from collections.abc import Collection
from typing import Any

from celery import Celery, current_app

from celery_watermarks import apps, senders
from celery_watermarks.worker.bodies import mark_bodies
from celery_watermarks.worker.stranded import warn_of_stock_messages

logger = logging.getLogger("celery_watermarks")

_TASKS_NAMED = 5


def note_worker(worker: Any) -> None:
    """A worker that a test embeds in a thread shares its process with producers."""
    module = sys.modules.get("celery.apps.worker")
    if module and isinstance(worker, module.Worker):
        senders.mark_process_as_worker()


def on_worker_init(sender: Any, **_: Any) -> None:
    note_worker(sender)
    if sender.app in apps.installed:
        mark_bodies(sender.app)


def on_child_init(sender: Any = None, **_: Any) -> None:
    """A child that was spawned rather than forked has imported the tasks afresh."""
    from celery.app.trace import build_tracer

    app = current_app._get_current_object()
    if app in apps.installed:
        for task in mark_bodies(app):
            task.__trace__ = build_tracer(task.name, task, app.loader, sender, app=app)


def on_worker_ready(sender: Any, **_: Any) -> None:
    app = sender.app
    if not apps.uses_watermarks(app):
        return
    warn_of_stock_messages(app)
    settings = apps.link_of(app).store.settings
    kept = ["marks", "scheduling in Redis", f"leases of {settings.lease_seconds:g} s"]
    given_up = []
    early = _tasks_without(app, "acks_late")
    unrecovered = _tasks_without(app, "reject_on_worker_lost", unless_in=early)
    if early:
        given_up.append(
            f"recovery of running tasks, delivery_limit and `failed` letters for {_some(early)} "
            "(acks_late is off)"
        )
    if unrecovered:
        given_up.append(
            f"recovery after a pool child dies for {_some(unrecovered)} (reject_on_worker_lost is "
            "off)"
        )
    if not given_up:
        kept.append(f"recovery of running tasks (at least once, {settings.delivery_limit} starts)")
    if app in apps.installed:
        kept += ["the ceiling on sends from tasks", "whole groups"]
    else:
        given_up.append("the ceiling on sends from tasks, and whole groups (call install(app))")
    logger.log(
        logging.WARNING if given_up else logging.INFO,
        "Guarantees on: %s. Off: %s.",
        ", ".join(kept),
        "; ".join(given_up) or "none",
    )


def _tasks_without(app: Celery, option: str, unless_in: Collection[str] = ()) -> list[str]:
    return sorted(
        name
        for name, task in app.tasks.items()
        if not name.startswith("celery.") and not getattr(task, option) and name not in unless_in
    )


def _some(names: list[str]) -> str:
    more = len(names) - _TASKS_NAMED
    return ", ".join(names[:_TASKS_NAMED]) + (f" and {more} more" if more > 0 else "")
