"""A small shop that sends its tasks through the outbox."""

# `@shared_task` and the relay use the app that exists when Django starts.
from example_project.celery import app as celery_app

__all__ = ["celery_app"]
