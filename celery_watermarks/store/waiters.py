"""Records which tasks wait for room in a queue, and which workers have no other task running.

Nothing is written until a task has waited for a while. Each record must be renewed, and expires
within seconds, so a crash leaves nothing behind.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from celery_watermarks.store.redis.server import command, evaluate
from celery_watermarks.store.scripts import script
from celery_watermarks.store.session import Session, pairs

_LASTS_MS = 3_000


class Waiter(NamedTuple):
    """A task that holds one of its worker's slots while it waits for room in a queue."""

    since_ms: int
    worker: str
    slot: str
    queue: str

    @property
    def member(self) -> bytes:
        return f"{self.since_ms} {self.slot} {self.queue}".encode(errors="surrogatepass")


class Stall(NamedTuple):
    """A worker's word that waiters hold all of its slots."""

    renewed_ms: int
    slots: int
    leases: int
    """How many of the queue's messages it has claimed, whether they run or are prefetched."""


class Waiters:
    def __init__(self, session: Session) -> None:
        self._server = session.server
        self._keys = session.keys

    def renew(self, waiter: Waiter, *, tell_worker: bool) -> int:
        """Returns how many of its worker's tasks wait."""
        call = evaluate(
            script("waiters/renew"),
            [self._keys.waiters(waiter.worker)],
            waiter=waiter.member,
            channel=self._keys.worker_channel(waiter.worker) if tell_worker else "",
            lasts_ms=_LASTS_MS,
        )
        return int(self._server.run(call))

    def remove(self, waiter: Waiter) -> None:
        self._server.run(command("ZREM", self._keys.waiters(waiter.worker), waiter.member))

    def of_workers(self, workers: Sequence[str]) -> dict[Waiter, int]:
        """Their waiters, each with when it was last renewed."""
        calls = [command("ZRANGE", self._keys.waiters(w), 0, -1, "WITHSCORES") for w in workers]
        found = {}
        for worker, reply in zip(workers, self._server.run_all(calls), strict=True):
            for member, score in pairs(reply).items():
                since_ms, slot, queue = member.decode(errors="surrogatepass").split(" ", 2)
                found[Waiter(int(since_ms), worker, slot, queue)] = int(float(score))
        return found

    def report_stall(self, worker: str, slots: int, leases: Mapping[str, int]) -> None:
        """`leases` has an entry for each queue that the worker consumes."""
        stall, shared = script("waiters/stall"), {"worker": worker, "slots": slots}
        self._server.run_all(
            [
                evaluate(stall, [self._keys.stalled(queue)], **shared, leases=n, lasts_ms=_LASTS_MS)
                for queue, n in leases.items()
            ]
        )

    def stalls(self, queue: str) -> dict[str, Stall]:
        """Those of the queue's workers, by worker."""
        call = evaluate(script("waiters/stalled"), [self._keys.stalled(queue)], lasts_ms=_LASTS_MS)
        return {
            worker.decode(): Stall(*map(int, facts.split()))
            for worker, facts in pairs(self._server.run(call)).items()
        }

    def has_other_consumers(self, queue: str, workers: Sequence[str]) -> bool:
        """Whether anything but these workers consumes the queue.

        A worker listens to its own channel on the connection by which it is counted as a consumer.
        So one that has died, or lost that connection, drops out of both counts at once.
        """
        channels = [self._keys.presence(queue), *map(self._keys.worker_channel, workers)]
        replies = self._server.run_on_all(command("PUBSUB", "NUMSUB", *channels))
        return any(reply[1] > sum(map(bool, reply[3::2])) for reply in replies)
