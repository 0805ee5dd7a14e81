"""Three times the work that the workers can do: from one tenant, and against a wait mark.

The peers run at the same time, each with its own workers, and get the same sends.
"""

import random
import time
from contextlib import ExitStack, contextmanager

from benchmarks.flow.figures import Figure, percentile
from benchmarks.flow.fleet import Fleet, Order

WORKERS, CHILDREN, TASK_SECONDS = 2, 4, 0.2
CAPACITY = WORKERS * CHILDREN / TASK_SECONDS
PREFETCH_MULTIPLIER = 4

LIGHT_TENANTS, LIGHT_RATE = 50, 10
FLOOD_AT, FLOOD_ENDS = 7, 27

HARD_WAIT = 5
DEATH_AT, OVERLOAD_ENDS = 20, 43
SETTLED = {"all workers": (10, DEATH_AT), "half of them": (33, OVERLOAD_ENDS)}


@contextmanager
def _fleets(bench, limits, **options):
    with ExitStack() as stack:
        fleets = [
            stack.enter_context(Fleet(peer, limits, bench.rabbitmq_port, **options))
            for peer in bench.peers
        ]
        for fleet in fleets:
            fleet.start_workers(WORKERS, concurrency=CHILDREN)
            fleet.send([Order("sleep", 0)])
            fleet.wait_until(fleet.runs)
        yield fleets


def _arrivals(rate, begin, end):
    """At random, as independent callers come."""
    chance, at = random.Random(rate), begin
    while (at := at + chance.expovariate(rate)) < end:
        yield at


def _waits(fleet, sends):
    """For each accepted send: when it was made, its wait so far, and whether it has started."""
    starts, now = {run.number: run.started for run in reversed(fleet.runs())}, time.monotonic()
    return [
        (send.at, starts.get(send.number, now) - send.at, send.number in starts)
        for send in sends
        if send.is_accepted
    ]


def _offered(work, times):
    """On a slow machine a sender falls behind, and the other figures then mean little."""
    loads = {peer: len(at) / (at[-1] - at[0]) / CAPACITY for peer, at in times.items()}
    return Figure.of_peers(f"{work}: sends over the workers' capacity", loads, least=2.8)


def flood(bench):
    with _fleets(bench, {"hard": 500}) as fleets:
        began = time.monotonic() + 0.5
        flood_at, ends = began + FLOOD_AT, began + FLOOD_ENDS
        orders = [
            Order("sleep", TASK_SECONDS, f"light{n % LIGHT_TENANTS}", at)
            for n, at in enumerate(_arrivals(LIGHT_RATE, began, ends))
        ]
        orders += [
            Order("sleep", TASK_SECONDS, "heavy", at)
            for at in _arrivals(3 * CAPACITY, flood_at, ends)
        ]
        for fleet in fleets:
            fleet.begin_sending(sorted(orders, key=lambda order: order.at))
        for fleet in fleets:
            fleet.finish_sending()
        time.sleep(1)
        heavy, refused, heavy_refused, idle, flooded = {}, {}, {}, {}, {}
        for fleet in fleets:
            peer, sends = fleet.peer, fleet.sends()
            light = [send for send in sends if send.tenant not in (None, "heavy")]
            heavy[peer] = [send.at for send in sends if send.tenant == "heavy"]
            refused[peer] = sum(not send.is_accepted for send in light)
            heavy_refused[peer] = sum(not send.is_accepted for send in sends) - refused[peer]
            waits = _waits(fleet, light)
            idle[peer] = percentile([1000 * wait for at, wait, _ in waits if at < flood_at], 99)
            flooded[peer] = percentile([1000 * wait for at, wait, _ in waits if at >= flood_at], 99)
            bench.note_waits("flood", peer, began, waits)
    allowed = idle["watermarks"] + 1000 * PREFETCH_MULTIPLIER * TASK_SECONDS + 50
    return [
        _offered("flood", heavy),
        Figure.of_peers("flood: sends of the flooding tenant refused", heavy_refused),
        Figure.of_peers("flood: sends of the 50 others refused", refused, least=0, most=0),
        Figure.of_peers("flood: their p99 wait before it (ms)", idle),
        Figure.of_peers("flood: their p99 wait during it (ms)", flooded, most=allowed),
    ]


def wait_mark(bench):
    # The dead worker's tasks come back after a lease, which must end before the queue settles.
    with _fleets(bench, {"hard_wait": HARD_WAIT}, lease_seconds=5) as fleets:
        began = time.monotonic() + 0.5
        times = _arrivals(3 * CAPACITY, began, began + OVERLOAD_ENDS)
        orders = [Order("sleep", TASK_SECONDS, at=at) for at in times]
        for fleet in fleets:
            fleet.begin_sending(orders)
        time.sleep(began + DEATH_AT - time.monotonic())
        for fleet in fleets:
            fleet.kill_worker()
        for fleet in fleets:
            fleet.finish_sending()
        time.sleep(2 * TASK_SECONDS)
        records = {fleet.peer: (fleet.sends(), fleet.runs()) for fleet in fleets}
        for fleet in fleets:
            bench.note_waits("wait", fleet.peer, began, _waits(fleet, fleet.sends()[1:]))
    times = {peer: [send.at for send in sends[1:]] for peer, (sends, _) in records.items()}
    figures = [_offered("overload", times)]
    for (name, window), workers in zip(SETTLED.items(), (WORKERS, WORKERS // 2), strict=True):
        (begin, end), waits, busy = (began + seconds for seconds in window), {}, {}
        for peer, (sends, runs) in records.items():
            started = [run for run in runs if begin <= run.started < end]
            waits[peer] = percentile([run.started - sends[run.number].at for run in started], 99)
            worked = sum(max(min(run.ended, end) - max(run.started, begin), 0) for run in runs)
            busy[peer] = 100 * worked / (workers * CHILDREN * (end - begin))
        figures += [
            Figure.of_peers(f"overload, {name}: p99 wait (s)", waits, most=6.5),
            Figure.of_peers(f"overload, {name}: busy (%)", busy, least=95),
        ]
    return figures
