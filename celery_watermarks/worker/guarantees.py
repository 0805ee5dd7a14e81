"""Says which guarantees an app's settings give, and which they switch off."""

from __future__ import annotations

import logging

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.wording import some_of

logger = logging.getLogger("celery_watermarks")


def tasks_at_risk(app: Celery) -> tuple[list[str], list[str]]:
    """Those that are acknowledged as they start, and others that a pool child's death ends."""
    tasks = sorted(apps.own_tasks(app).items())
    return (
        [name for name, task in tasks if not task.acks_late],
        [name for name, task in tasks if task.acks_late and not task.reject_on_worker_lost],
    )


def announce(app: Celery) -> None:
    settings = apps.link_of(app).store.settings
    kept = ["marks", "scheduling in Redis", f"leases of {settings.lease_seconds:g} s"]
    given_up = []
    early, unrecovered = tasks_at_risk(app)
    if early:
        given_up.append(
            f"recovery of running tasks, delivery_limit and `failed` letters for {some_of(early)} "
            "(acks_late is off)"
        )
    if unrecovered:
        given_up.append(
            f"recovery after a pool child dies for {some_of(unrecovered)} "
            "(reject_on_worker_lost is off)"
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
