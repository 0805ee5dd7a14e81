"""What a worker notes and reports as it starts."""

from __future__ import annotations

import sys
from typing import Any

from celery_watermarks import apps
from celery_watermarks.producer import context
from celery_watermarks.worker import guarantees, throttles
from celery_watermarks.worker.stock_messages import warn_of_stock_messages


def note_worker(worker: Any) -> None:
    """Marks the process as this app's worker, unless a test has embedded it beside producers."""
    module = sys.modules.get("celery.apps.worker")
    if module and isinstance(worker, module.Worker):
        context.worker_apps.add(apps.behind(worker.app))


def on_worker_ready(sender: Any, **_: Any) -> None:
    app = sender.app
    if not apps.reads_watermarks(app):
        return
    warn_of_stock_messages(app)
    guarantees.announce(app)
    throttles.report_clashes(app)
