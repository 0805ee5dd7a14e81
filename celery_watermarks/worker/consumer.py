"""Our subclasses of Celery's `Consumer`."""

from __future__ import annotations

import logging
from typing import Any

from celery.exceptions import WorkerShutdown, WorkerTerminate
from celery.platforms import EX_FAILURE
from celery.utils.imports import symbol_by_name
from celery.worker.consumer import Consumer

from celery_watermarks import apps
from celery_watermarks.transport.consumer.message import Message
from celery_watermarks.worker import lean_strategy, pools
from celery_watermarks.worker.lean_strategy import LeanStrategy
from celery_watermarks.worker.request import BuryingRequest
from celery_watermarks.worker.subclassing import extend

logger = logging.getLogger("celery_watermarks")


class BuryingConsumer(Consumer):  # type: ignore[misc]
    """All that a worker needs on another broker, where its dead tasks go to an archive."""

    def update_strategies(self) -> None:
        """Gives each task our `Request`, from which its strategy will build its requests."""
        for task in self.app.tasks.values():
            task.Request = extend(symbol_by_name(task.Request), BuryingRequest)
        super().update_strategies()


class LeasingConsumer(BuryingConsumer):
    """For a worker whose messages are leased, and stay so until something settles them."""

    lean_strategies: dict[str, LeanStrategy]
    """By task name, for the tasks that can have one. The receiver tries these first."""

    def update_strategies(self) -> None:
        super().update_strategies()
        self.lean_strategies = {
            name: LeanStrategy(task, self, strategy)
            for name, task in self.app.tasks.items()
            if lean_strategy.suits(task, strategy := self.strategies.get(name))
        }

    def register_with_event_loop(self, hub: Any) -> None:
        """Adds a timer that looks for dead children.

        Celery can miss a child's death and look again 5 s later, too late for a short lease.
        """
        super().register_with_event_loop(hub)
        if pools.asynpool_of(self.pool) and apps.reads_watermarks(self.app):
            lease_seconds = apps.workers_link_of(self.app).store.settings.lease_seconds
            hub.call_repeatedly(lease_seconds / 4, self.pool.maintain_pool)

    def reset_rate_limits(self) -> None:
        """Gives back the messages that wait under the old limits.

        Celery makes new buckets, and leaves what waited in the old ones to the old rate.
        """
        buckets = [bucket for bucket in self.task_buckets.values() if bucket]
        super().reset_rate_limits()
        for bucket in buckets:
            if bucket.contents and isinstance(bucket.contents[0][0].message, Message):
                waiting = [request.message for request, _ in bucket.contents]
                bucket.clear_pending()
                for message in waiting:
                    message.channel.qos.release(message.delivery_tag, "seen", at_once=False)

    def on_close(self) -> None:
        with pools.keeping_sent_jobs(self.pool):
            super().on_close()

    def cancel_active_requests(self) -> None:
        """Ends the worker if its pool cannot cancel tasks.

        A cold shutdown calls this in a signal handler, so an error lands in whatever was running.
        On solo it would become that task's failure. On threads a timer might swallow it, and the
        worker would live on and consume nothing.
        """
        try:
            super().cancel_active_requests()
        except Exception as error:
            if pools.kind_of(self.pool) == "solo":
                raise WorkerTerminate(EX_FAILURE) from None
            logger.error(
                "Cannot cancel the running tasks: %r. The worker ends when they do.", error
            )
            raise WorkerShutdown(EX_FAILURE) from None
