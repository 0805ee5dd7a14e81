"""What real workers make of a backlog: tenants' shares, a throttle's rate, and ordering keys."""

import time
from bisect import bisect_left
from collections import Counter
from contextlib import ExitStack

from benchmarks.flow.figures import Figure
from benchmarks.flow.fleet import Fleet, Order

ROOMY = {"hard": 10_000_000, "hard_bytes": "10GB"}


def _worst_share(weights, each=200, counted=1_000):
    """Each tenant sends its whole backlog before the next. None runs out during the count."""
    with Fleet("watermarks", {**ROOMY, "tenant_weights": weights}) as fleet:
        fleet.send(Order("sleep", 0.005, tenant) for tenant in weights for _ in range(each))
        fleet.start_workers(2)
        fleet.wait_until(lambda: len(fleet.runs()) >= counted)
        sends = fleet.sends()
        served = Counter(sends[run.number].tenant for run in fleet.runs()[:counted])
    due = {tenant: counted * weight / sum(weights.values()) for tenant, weight in weights.items()}
    return 100 * max(abs(served[tenant] / due[tenant] - 1) for tenant in weights)


def shares(bench):
    return [
        Figure(
            f"ten tenants, {name}: worst error of a share (%)",
            _worst_share({f"tenant{n}": heavier if n % 2 else 1 for n in range(10)}),
            most=5,
        )
        for name, heavier in (("equal weights", 1), ("weights of 1 and 3", 3))
    ]


def rate(bench, tasks=1_200):
    """Every second that begins at a start is counted, but for the first, in which workers wake."""
    with Fleet("watermarks", ROOMY) as fleet:
        fleet.start_workers(4)
        fleet.freeze()
        fleet.send([Order("throttled", 0.01)] * tasks)
        fleet.thaw()
        time.sleep(tasks / 100 - 1)
        fleet.wait_until(lambda: len({run.number for run in fleet.runs()}) == tasks)
        runs = fleet.runs()
    starts = [run.started for run in runs if run.started > runs[0].started + 1]
    counts = [bisect_left(starts, at + 1) - n for n, at in enumerate(starts) if at + 1 < starts[-1]]
    return [
        Figure("100/s on four workers: fewest starts in a second", min(counts), least=95),
        Figure("100/s on four workers: most starts in a second", max(counts), most=102),
        Figure("100/s on four workers: second starts", len(runs) - tasks, least=0, most=0),
    ]


def _drain_rates(fleets, tasks):
    """As in turns.py, each worker runs for 0.1 s while the other is frozen."""
    done, spent = Counter(), Counter()
    while True:
        for fleet in fleets:
            fleet.thaw()
            began = time.monotonic() + 0.02
            time.sleep(0.12)
            fleet.freeze()
            if runs := [run for run in fleet.runs() if run.started > began]:
                done[fleet.peer] += runs[-1].number - runs[0].number
                spent[fleet.peer] += runs[-1].started - runs[0].started
                if runs[-1].number > 0.9 * tasks:
                    return {peer: done[peer] / spent[peer] for peer in done}


def ordered(bench, tasks=6_000, keys=1_000):
    figures = []
    for pool, concurrency in (("solo", 1), ("prefork", 2)):
        with ExitStack() as stack:
            fleets = [stack.enter_context(Fleet(peer, ROOMY)) for peer in ("watermarks", "stock")]
            for fleet in fleets:
                fleet.start_workers(1, pool, concurrency)
                fleet.freeze()
            for fleet in fleets:
                fleet.begin_sending(Order("ordered", n % keys) for n in range(tasks))
            for fleet in fleets:
                fleet.finish_sending()
            rates = _drain_rates(fleets, tasks)
        name, ratio = f"1,000 ordering keys, {pool}", rates["watermarks"] / rates["stock"]
        figures += [
            Figure.of_peers(f"{name}: drain (tasks/s)", rates),
            Figure(f"{name}: over stock without keys", ratio, least=2),
        ]
    return figures
