"""`pressure`, for an event loop."""

from __future__ import annotations

from celery import Celery

from celery_watermarks.aio import jobs, threads
from celery_watermarks.facts import State
from celery_watermarks.producer.depth_estimates import pressure


async def apressure(app: Celery, queue: str, tenant: object = None) -> State:
    """As `pressure`, without blocking the event loop."""

    async def read() -> State:
        return pressure(app, queue, tenant)

    return await jobs.run(read(), threads.for_tasks)
