"""Fixtures for users' tests. pytest loads this in every project, so it imports nothing yet."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from celery import Celery

    from celery_watermarks.testing import FakeBroker


@pytest.fixture
def watermarks_app() -> Celery:
    """The app that `watermarks_broker` serves: Celery's current one, unless you override this."""
    from celery import current_app

    return current_app._get_current_object()


@pytest.fixture
def watermarks_broker(watermarks_app: Celery) -> Iterator[FakeBroker]:
    """A `celery_watermarks.testing.FakeBroker`, which needs no Redis."""
    from celery_watermarks.testing import FakeBroker

    with FakeBroker(watermarks_app) as broker:
        yield broker
