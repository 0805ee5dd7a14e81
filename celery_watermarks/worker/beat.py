"""Beat only logs a refusal and skips that tick, so it is warned at start."""

from __future__ import annotations

import logging
from typing import Any

from celery_watermarks import apps, senders
from celery_watermarks.errors import StoreUnavailable

logger = logging.getLogger("celery_watermarks")


def on_beat_init(sender: Any, **_: Any) -> None:
    senders.mark_thread_as_ordinary()
    app = sender.app
    if not apps.uses_watermarks(app):
        return
    limits_of = apps.limits_when_new(app)
    for name, entry in sender.scheduler.schedule.items():
        task = app.tasks.get(entry.task)
        options = {**(task._get_exec_options() if task else {}), **(entry.options or {})}
        # Celery adds its own clean-up, which makes good a missed day on the next.
        exempt = options.get("control") or options.get("on_saturated") == "spill"
        if exempt or entry.task == "celery.backend_cleanup":
            continue
        queue = apps.queue_for(app, entry.task, entry.args, entry.kwargs, options)
        try:
            limits = limits_of(queue)
        except StoreUnavailable:
            limits = apps.configured_limits(app, queue)
        if limits.refuses:
            logger.warning(
                "Beat entry %r sends to queue %r, which has a hard mark. While it is full, beat "
                "logs the refusal and skips that run. Use a queue with only a soft mark, "
                "control=True, or on_saturated='spill'.",
                name,
                queue,
            )
