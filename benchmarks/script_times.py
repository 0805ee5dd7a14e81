"""How long each script holds Redis up, with a million messages. Exits with 1 if any takes 50 ms.

SLOWLOG's times include whatever the machine did instead of running Redis, and Redis's CPU time
includes reading the request. Each is an upper bound, so a call is judged by the lesser.
"""

import argparse
import dataclasses
import re
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from celery_watermarks.limits import Limits, parse_patterns
from celery_watermarks.records import Admission, Death, Outgoing
from celery_watermarks.store import Store
from celery_watermarks.store.address import Address
from celery_watermarks.store.leasing import Hold, Want, acknowledgement, burial, release
from celery_watermarks.store.node import Call, Node
from celery_watermarks.store.server import Endpoint, command
from celery_watermarks.transport.intake import LARGEST_CLAIM
from celery_watermarks.transport.options import read_options
from devtools.servers import HOST, RedisServer

LIMIT_MS = 50
ENVELOPE = bytes(400)
QUEUE = "big"
_SENT_AT_ONCE = 20_000
_CPU = re.compile(rb"used_cpu_(?:sys|user)_main_thread:([\d.]+)")

# The milliseconds of each call of each script in the present scene: by SLOWLOG, and of CPU.
times: dict[str, list[tuple[float, float]]] = defaultdict(list)


class TimedNode(Node):
    def exchange(self, calls: Sequence[Call], *, asking: bool = False) -> list[Any]:
        return [self._time(call) for call in calls]

    def _time(self, call: Call) -> Any:
        cpu, reset = command("INFO", "cpu"), command("SLOWLOG", "RESET")
        _, before = super().exchange([reset, cpu])
        (reply,) = super().exchange([call])
        after, log = super().exchange([cpu, command("SLOWLOG", "GET", -1)])
        if call.script:
            spent = sum(map(float, _CPU.findall(after))) - sum(map(float, _CPU.findall(before)))
            microseconds = max((entry[2] for entry in log), default=0)
            times[call.script.name].append((microseconds / 1000, spent * 1000))
        return reply


class TimedEndpoint(Endpoint):
    def new_route(self) -> Node:
        return TimedNode(self)


def open_store(port: int, **limits: Any) -> Store:
    settings = read_options(Address("redis", HOST, port), {"socket_timeout": 120}).store
    settings = dataclasses.replace(
        settings,
        endpoint=TimedEndpoint(**vars(settings.endpoint)),
        patterns=parse_patterns({QUEUE: limits}),
        lease_seconds=1,
    )
    return Store(settings, lambda event: None)


def send(store: Store, label: str, number: int, due_ms: int = 0, group: bool = True) -> None:
    admission = Admission.GROUP if group else Admission.ORDINARY
    for start in range(0, number, _SENT_AT_ONCE):
        ids = [f"{label}{n:015}" for n in range(start, min(start + _SENT_AT_ONCE, number))]
        messages = [Outgoing(QUEUE, id, id.zfill(36), ENVELOPE, admission, 1, due_ms) for id in ids]
        store.publishing.publish(messages, group=group)


def claim(store: Store, times_over: int) -> list[Hold]:
    wants = [Want(QUEUE, LARGEST_CLAIM)]
    claims = [claim for _ in range(times_over) for claim in store.leasing.claim(wants)]
    return [Hold(QUEUE, one.id, claim.token) for claim in claims for one in claim.messages]


def work(store: Store) -> None:
    """Everything that workers and operators do to a queue, in the largest batches."""
    holds = claim(store, 100)
    store.leasing.renew(holds)
    store.leasing.settle(map(acknowledgement, holds[:3000]))
    store.leasing.settle(release(hold, "seen") for hold in holds[3000:6000])
    death = Death("failed", "d" * 2000, "ValueError", "t" * 100_000)
    store.leasing.settle(burial(hold, death) for hold in holds[6000:7000])
    # The other leases lapse, and are swept.
    for _ in range(2):
        time.sleep(1.1)
        claim(store, 30)
    store.queues.revoke([f"s{n:015}".zfill(36) for n in range(20_000, 21_000)])
    store.queues.describe([QUEUE], lambda _: Limits())


def report(scene: str) -> float:
    for name, calls in sorted(times.items()):
        slowlog, cpu = max(calls, key=min)
        print(f"{scene:<20} {name:<16} {len(calls):>6} {slowlog:>11.1f} {cpu:>7.1f}", flush=True)
    worst = max(min(call) for calls in times.values() for call in calls)
    times.clear()
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000)
    number = parser.parse_args().messages
    print(f"{'scene':<20} {'script':<16} {'calls':>6} {'SLOWLOG ms':>11} {'CPU ms':>7}")
    with RedisServer("--slowlog-log-slower-than", "100") as server:
        store, worst = open_store(server.port, hard=2 * number), []
        send(store, "r", number)
        send(open_store(server.port, hard=number, overflow="drop-head"), "d", 1, group=False)
        work(store)
        worst.append(report("ready"))
        store.queues.purge(QUEUE)
        worst.append(report("purged"))

        store = open_store(server.port, hard=2 * number, count_scheduled=False)
        began = time.time()
        send(store, "e", number, int(began * 1000) + 86_400_000)
        sending_seconds = time.time() - began
        store.queues.purge(QUEUE)
        worst.append(report("scheduled, purged"))
        due = time.time() + 2 * sending_seconds
        send(store, "s", number, int(due * 1000))
        if time.time() >= due:
            sys.exit("The machine slowed down, and some were due before they were sent. Run again.")
        time.sleep(due - time.time())
        times.clear()
        work(store)
        worst.append(report("due at one instant"))
    print(f"The longest call took {max(worst):.1f} ms. The limit is {LIMIT_MS}.")
    return int(max(worst) >= LIMIT_MS)


if __name__ == "__main__":
    sys.exit(main())
