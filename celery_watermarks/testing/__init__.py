"""Lets users test their own code with no Redis. The pytest fixtures are in `pytest_plugin`."""

from celery_watermarks.testing.broker import FakeBroker
from celery_watermarks.testing.messages import SentTask

__all__ = ["FakeBroker", "SentTask"]
