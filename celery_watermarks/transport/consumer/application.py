"""What a channel needs to know about the program that consumes from it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from celery_watermarks.records import Claimed
from celery_watermarks.transport.consumer.message import Message


class Application:
    """Any Kombu consumer. A Celery worker has a subclass, `worker.receiver.Receiver`."""

    name = ""
    """How the dead letters that it makes name their worker."""

    queues_its_acks = False
    """It sends an ack only when its loop next gets a turn, and nothing wakes the loop for that."""

    runs_in_its_loop = False
    """It has finished with a message by the time that its callback returns."""

    runs_beside_its_loop = False
    """It passes each message on to a pool, and returns to its event loop."""

    runs_several = False
    """It works on several messages at once, so they keep no strict order."""

    ended: Any = None
    """Where a worker notes the runs that have ended."""

    def receive(self, message: Message, callback: Callable[..., Any], claimed: Claimed) -> None:
        if not claimed.suspect or message.channel.qos.start(message):
            callback(message)

    def start_consuming(self, queue: str) -> None:
        """Nothing has been claimed from the queue yet."""

    def knows_task(self, digest: bytes) -> bool:
        """Whether it can run a task that another worker has parked."""
        return False

    def idle_slots(self) -> int | None:
        """How many more messages it could start now, if that is known."""
        return None

    def catch_up(self) -> bool:
        """Does the urgent part of a turn of its loop. True if the next message may follow now."""
        return False

    def running_messages(self) -> dict[int, Callable[[], bool]]:
        """The delivery tags that outlive the channel, each with a test that it still runs."""
        return {}

    def notify_waiters(self, queue: str) -> None:
        """Fails the results of the queue's dead letters for which callers may still wait."""

    def close(self) -> None:
        """The channel is closing."""
