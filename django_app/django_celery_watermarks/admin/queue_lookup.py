"""Finds a queue by the key that names it in an address or a form."""

from __future__ import annotations

from celery import Celery

from celery_watermarks import ConfigurationError, queue_status
from celery_watermarks.facts import QueueStatus
from celery_watermarks.operations.queues import archived_by_queue, queue_names
from django_celery_watermarks.text import storable_name


def status_of(app: Celery, key: str) -> QueueStatus:
    for names in (queue_names, archived_by_queue):
        for name in names(app) or ():
            if storable_name(name) == key:
                return queue_status(app, name)
    raise ConfigurationError(f"There is no queue {key!r}. The page of queues lists them.")
