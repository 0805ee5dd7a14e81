"""What system checks ask about an app. Nothing here connects to the broker."""

from __future__ import annotations

from celery import Celery, Task

from celery_watermarks import apps


def check_broker_settings(app: Celery) -> None:
    """Raises the `ConfigurationError` that the first send would."""
    if apps.uses_watermarks(app):
        # Not the app's pool, which would then keep these settings even if a test changes them.
        app.connection_for_write().transport.link  # noqa: B018
    apps.configured_limits(app, app.conf.task_default_queue)


def refusing_queue_of(app: Celery, task: Task) -> str | None:
    """The task's usual queue, if the app's settings give it a hard mark."""
    if not apps.uses_watermarks(app):
        return None
    try:
        queue = apps.queue_for(app, task.name, (), {}, {})
    except Exception:
        # A router that reads the arguments cannot answer without any.
        return None
    return queue if apps.configured_limits(app, queue).refuses else None
