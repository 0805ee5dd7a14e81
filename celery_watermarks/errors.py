"""The root exception, and those of settings, sends and the store."""

from __future__ import annotations

from typing import Any


class WatermarksError(Exception):
    """The root of all of them."""


class ConfigurationError(WatermarksError, ValueError):
    """A URL, transport option, task option or call option is misspelt or impossible."""


class StoreUnavailable(WatermarksError):
    """Redis cannot be reached, or cannot serve for now. Kombu reconnects and retries."""


class StoreError(WatermarksError):
    """Redis answered with an error that trying again will not mend."""


class UnsupportedStore(StoreError):
    """The server is too old, or holds a store that a newer release wrote."""


class NotStored(WatermarksError):
    """The broker is healthy, and has decided not to store a send."""


class EvictingStore(ConfigurationError, NotStored):
    """Redis is set to delete queues when it is full, so it could lose what it accepted."""


class MessageTooLarge(NotStored):
    """One message is larger than `max_message_bytes`."""

    def __init__(self, size: int, limit: int) -> None:
        super().__init__(size, limit)
        self.size = size
        self.limit = limit

    def __str__(self) -> str:
        return (
            f"The message takes {self.size:,} bytes and max_message_bytes is {self.limit:,}, so it "
            "was not stored. Send a reference to the data instead, or raise max_message_bytes."
        )


class Unroutable(NotStored):
    """No queue is bound to receive a task, or a `mandatory` message."""

    def __init__(self, exchange: str, routing_key: str) -> None:
        super().__init__(exchange, routing_key)
        self.exchange = exchange
        self.routing_key = routing_key

    def __str__(self) -> str:
        return (
            f"No queue is bound to exchange {self.exchange!r} for routing key "
            f"{self.routing_key!r}, so the message was not stored. Correct the route, or declare "
            "the queue first."
        )


class DuplicateSend(NotStored):
    """An earlier send used this `idempotency_key`, or still waits with this `unique_key`.

    `apply_async` turns it into that send's result.
    """

    def __init__(self, task_id: str) -> None:
        super().__init__(task_id)
        self.task_id = task_id

    def __str__(self) -> str:
        return f"Task {self.task_id} already has this send's key, so no new task was stored."


class RunMerged(NotStored):
    """Beat found a queue full, and the same entry's last run still waiting there."""


class QueueSaturated(NotStored):
    """A full queue refused new work.

    `reason` names the limit that was met: `hard`, `hard_bytes`, `ceiling`, `ceiling_bytes`,
    `tenant` (the tenant's share, or `tenant_hard`), `wait` (`hard_wait`), `blocked` (the room for
    blocked work), `dead` (the size of its dead letters), `memory` (Redis's `maxmemory`), `soft`
    (`feed` gave up waiting) or `paced` (the outbox's bound on paced rows). `depth` counts messages.
    `limit` is in bytes where the reason is about bytes, and in seconds for `wait`. `retry_after` is
    in seconds. `can_fit` is false when even an empty queue would refuse this send. `advice` is a
    further cause and its remedy. `tenant` is that of the refused send, if it had one.
    """

    def __init__(
        self,
        queue: str,
        depth: int,
        limit: float,
        reason: str = "hard",
        retry_after: float = 1.0,
        can_fit: bool = True,
        advice: str = "",
        tenant: str | None = None,
    ) -> None:
        # Pickle, and Celery's result backends, rebuild an exception from its `args`.
        arguments: tuple[Any, ...] = (queue, depth, limit, reason, retry_after, can_fit)
        super().__init__(*arguments, *((advice, tenant) if tenant else filter(None, [advice])))
        self.queue = queue
        self.depth = depth
        self.limit = limit
        self.reason = reason
        self.retry_after = retry_after
        self.can_fit = can_fit
        self.advice = advice
        self.tenant = tenant

    def advising(self, advice: str) -> QueueSaturated:
        facts = (self.queue, self.depth, self.limit, self.reason, self.retry_after, self.can_fit)
        return QueueSaturated(*facts, f"{self.advice} {advice}".strip(), self.tenant)

    def __str__(self) -> str:
        return f"{self._describe()} {self.advice}".rstrip()

    def _describe(self) -> str:
        refused = f"Queue {self.queue!r} (depth {self.depth}) refused a send"
        if self.reason == "memory":
            return f"{refused}: Redis's maxmemory of {self.limit} bytes is used up."
        if self.reason == "dead":
            return (
                f"{refused}: its dead letters take more than {self.limit} bytes. Replay or discard "
                "them with `celery watermarks dead`, let the Django app archive them, give Redis "
                "more maxmemory, or set max_dead_bytes to have the oldest deleted."
            )
        retry = f"Retry in {self.retry_after:.0f} s"
        if self.reason == "tenant":
            remedy = f"{retry}, or send" if self.can_fit else "It could never fit: send"
            return (
                f"{refused} of tenant {self.tenant!r}, which would hold more than its share. "
                f"{remedy} many tasks with celery_watermarks.feed()."
            )
        if self.reason == "wait":
            return (
                f"{refused}: it would wait for longer than the {self.limit:g} s that 'hard_wait' "
                f"or 'soft_wait' allows it. {retry}, add workers, or raise the limit."
            )
        if self.reason == "blocked":
            return (
                f"{refused} that would be blocked by a throttle, an ordering key or a paused task, "
                f"and blocked work may hold half of 'hard', {self.limit} places, which tenants "
                f"share. {retry}, or raise 'hard'. `celery watermarks peek` shows what blocks it."
            )
        setting = f"its {self.reason!r} limit"
        unit = " bytes" if self.reason.endswith("bytes") else ""
        if self.can_fit:
            return (
                f"Queue {self.queue!r} is saturated at depth {self.depth}: the send would pass "
                f"{setting} of {self.limit}{unit}, so it was refused. {retry}, add workers, or "
                "raise the limit."
            )
        return (
            f"{refused} that could never fit: alone it passes {setting} of {self.limit}{unit}. "
            "Send many tasks with celery_watermarks.feed(), send less, or raise the limit."
        )


class TaskBuried(WatermarksError):
    """The result of a task that became a dead letter without finishing."""

    def __init__(self, queue: str, reason: str, detail: str = "") -> None:
        super().__init__(queue, reason, detail)
        self.queue = queue
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return (
            f"The task is a dead letter of queue {self.queue!r} ({self.reason}). {self.detail} "
            "See `celery watermarks dead list`."
        )


class SendUnconfirmed(WatermarksError):
    """A send may have been stored: Redis took it, but did not confirm its copies in time."""
