"""How long each script holds Redis up, with a million messages. Exits with 1 if any takes 50 ms."""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from statistics import median
from typing import Any

from benchmarks import timed_store
from benchmarks.flow import filling
from benchmarks.timed_store import times
from celery_watermarks import QueueSaturated
from celery_watermarks.limits import Limits
from celery_watermarks.records import Admission, Allowance, Death, Flow, Outgoing
from celery_watermarks.store import Store, revocations
from celery_watermarks.store.leasing import ClaimRequest, Lease, acknowledgement, burial, release
from celery_watermarks.store.peeking import held_in
from celery_watermarks.store.redis.server import command
from celery_watermarks.transport.consumer.prefetch import LARGEST_CLAIM
from devtools.servers import RedisServer

LIMIT_MS = 50
ENVELOPE = bytes(400)
QUEUE = "big"
_SENT_AT_ONCE = 20_000
_ROW = "{:<28} {:<18} {:>6} {:>10} {:>11}"


def open_store(port: int, **limits: Any) -> Store:
    return timed_store.open_store(port, limits, timed=True, lease_seconds=1)


def send(store: Store, label: str, number: int, due_ms: int = 0, group: bool = True) -> None:
    admission = Admission.GROUP if group else Admission.ORDINARY
    for start in range(0, number, _SENT_AT_ONCE):
        ids = [f"{label}{n:015}" for n in range(start, min(start + _SENT_AT_ONCE, number))]
        messages = [Outgoing(QUEUE, id, id.zfill(36), ENVELOPE, admission, 1, due_ms) for id in ids]
        store.publishing.publish(messages, group=group)


def claim(store: Store, times_over: int) -> list[Lease]:
    requests = [ClaimRequest(QUEUE, LARGEST_CLAIM)]
    claims = [claim for _ in range(times_over) for claim in store.leasing.claim(requests)]
    return [Lease(QUEUE, one.id, claim.token) for claim in claims for one in claim.messages]


def work(store: Store, task_ids: list[str]) -> None:
    """Everything that workers and operators do to a queue, in the largest batches."""
    leases = claim(store, 100)
    store.leasing.renew(leases)
    quarter = len(leases) // 4
    store.leasing.settle(map(acknowledgement, leases[:quarter]))
    store.leasing.settle(release(lease, "seen") for lease in leases[quarter : 2 * quarter])
    death = Death("failed", "d" * 2000, "ValueError", "t" * 100_000)
    store.leasing.settle(burial(lease, death) for lease in leases[2 * quarter : 3 * quarter][:1000])
    # The other leases lapse, and are swept.
    for _ in range(2):
        time.sleep(1.1)
        claim(store, 30)
    store.queues.revoke(task_ids)
    revocations.bring_forward(store.session, [QUEUE])
    store.queues.describe([QUEUE], lambda _: Limits())
    for stage in ("ready", "blocked"):
        list(islice(held_in(store.session, QUEUE, stage, time.time()), 1000))


def make_all_due(store: Store, due_ms: int) -> None:
    """Moving their instant to the past saves waiting for one that the sends are sure to beat."""
    scheduled, meta = store.keys.of_queue(QUEUE, ("scheduled", "meta"))
    scale = (time.time() - 1) * 1000 / due_ms
    store.session.server.run(command("ZUNIONSTORE", scheduled, 1, scheduled, "WEIGHTS", scale))
    store.session.server.run(command("HSET", meta, "due_at", 0))


def plain(port: int, number: int) -> Iterator[str]:
    """Like the kinds below, it yields the name of each scene when that is over."""
    store = open_store(port, hard=2 * number)
    revoked = [f"s{n:015}".zfill(36) for n in range(20_000, 21_000)]
    send(store, "r", number)
    send(open_store(port, hard=number, overflow="drop-head"), "d", 1, group=False)
    work(store, revoked)
    yield "ready"
    store.queues.purge(QUEUE)
    yield "purged"

    store = open_store(port, hard=2 * number, count_scheduled=False)
    tomorrow = int(time.time() + 86_400) * 1000
    send(store, "s", number, tomorrow)
    yield "scheduled"
    make_all_due(store, tomorrow)
    work(store, revoked)
    yield "due at one instant"
    store.queues.purge(QUEUE)
    yield "due, purged"


def tenants(port: int, number: int) -> Iterator[str]:
    """Ten messages for each."""
    store = open_store(port, hard=2 * number)
    task_ids = filling.fill(store, QUEUE, (Flow(f"t{n % (number // 10)}") for n in range(number)))
    work(store, task_ids[-1000:])
    yield "tenants"
    # Each of these marks has a send look at other tenants than its own.
    for limits in (
        {"hard": number // 2},
        {"hard_wait": 1},
        {"hard": number - 10_000, "overflow": "drop-head"},
    ):
        with suppress(QueueSaturated):
            open_store(port, **limits).publishing.publish([filling.message(QUEUE, Flow("t0"))])
    yield "tenants, at a mark"
    store.queues.purge(QUEUE)
    yield "tenants, purged"


def throttled(port: int, number: int) -> Iterator[str]:
    """Half wait for one key, and the others are ten for each key."""
    store, half = open_store(port, hard=4 * number), number // 2
    task_ids = filling.fill(store, QUEUE, map(filling.throttled, range(half)))
    filling.fill(store, QUEUE, (filling.throttled(n, half // 10) for n in range(half)))
    work(store, task_ids[-1000:])
    yield "throttled"
    for changes in ({"concurrency": 0}, {"concurrency": 10_000}, {"rate": 1}, None):
        store.throttles.override([QUEUE], filling.THROTTLE, changes, 60)
        claim(store, 300)
    wider = {filling.THROTTLE: Allowance(concurrency=1_000)}
    store.throttles.declare(QUEUE, wider, wider, time.time())
    work(store, task_ids[-2000:-1000])
    yield "throttled, new numbers"
    store.queues.purge(QUEUE)
    yield "throttled, purged"


def ordered(port: int, number: int) -> Iterator[str]:
    store = open_store(port, hard=4 * number)
    task_ids = filling.fill(store, QUEUE, map(filling.ordered, range(number)))
    work(store, task_ids[-1000:])
    yield "ordered"
    store.queues.purge(QUEUE)
    yield "ordered, purged"


def paused(port: int, number: int) -> Iterator[str]:
    """Half were ready when their task was paused, and claims must set those aside."""
    store, half = open_store(port, hard=4 * number), [None] * (number // 2)
    filling.fill(store, QUEUE, half, filling.PAUSED_TASK)
    store.catalog.pause_task(filling.PAUSED_TASK, True)
    task_ids = filling.fill(store, QUEUE, half, filling.PAUSED_TASK)
    while store.leasing.claim([ClaimRequest(QUEUE, LARGEST_CLAIM)])[0].following is not None:
        pass
    work(store, task_ids[-1000:])
    yield "paused"
    store.catalog.pause_task(filling.PAUSED_TASK, False)
    work(store, task_ids[-2000:-1000])
    yield "resumed"
    store.catalog.pause_task(filling.PAUSED_TASK, True)
    store.queues.purge(QUEUE)
    yield "paused, purged"


KINDS = {kind.__name__: kind for kind in (plain, tenants, throttled, ordered, paused)}


def report(scene: str) -> float:
    for name, calls in sorted(times.items()):
        row = _ROW.format(scene, name, len(calls), f"{median(calls):.1f}", f"{max(calls):.1f}")
        print(row, flush=True)
    worst = max(map(max, times.values()))
    times.clear()
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS))
    options, worst = parser.parse_args(), 0.0
    print(_ROW.format("scene", "script", "calls", "median ms", "longest ms"))
    for name in options.only:
        with RedisServer() as server:
            worst = max(worst, *map(report, KINDS[name](server.port, options.messages)))
    print(f"The longest call took {worst:.1f} ms. The limit is {LIMIT_MS}.")
    return int(worst >= LIMIT_MS)


if __name__ == "__main__":
    sys.exit(main())
