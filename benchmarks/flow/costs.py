"""What tenants and blocked work cost Redis.

The two sides of a ratio take short turns, each on a Redis of its own, and the median turn counts.
"""

import itertools
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from benchmarks.flow import filling
from benchmarks.flow.backlogs import ROOMY
from benchmarks.flow.figures import Figure
from benchmarks.flow.fleet import Fleet, Order
from benchmarks.timed_store import open_store, times
from celery_watermarks.limits import Limits
from celery_watermarks.records import Flow
from celery_watermarks.store.leasing import ClaimRequest, acknowledgement

QUEUE = "celery"
BATCH, TURNS = 8, 400
STEPS = ("send", "claim", "ack")


def _script_microseconds(client):
    """Since it was last asked."""
    stats, _ = client.pipeline(False).info("commandstats").config_resetstat().execute()
    return sum(stats.get(f"cmdstat_{name}", {}).get("usec", 0) for name in ("eval", "evalsha"))


def _take_turn(store, client, flows):
    """The microseconds in Redis of each step, for one batch."""
    _script_microseconds(client)
    for flow in itertools.islice(flows, BATCH):
        store.publishing.publish([filling.message(QUEUE, flow)])
    sending = _script_microseconds(client)
    [claim] = store.leasing.claim([ClaimRequest(QUEUE, BATCH)])
    claiming = _script_microseconds(client)
    if len(claim.leases) != BATCH:
        raise RuntimeError(f"A claim got {len(claim.leases)} messages of {BATCH}.")
    store.leasing.settle(map(acknowledgement, claim.leases))
    return sending, claiming, _script_microseconds(client)


def _ratios(first, second):
    """For each step, the first side's cost over the second's. Each is for `_take_turn`."""
    # The scripts that Redis has cached decide in which step Lua collects its garbage.
    for _, client, _ in (first, second):
        client.script_flush()
    ratios = defaultdict(list)
    for _ in range(TURNS):
        for step, a, b in zip(STEPS, _take_turn(*first), _take_turn(*second), strict=True):
            ratios[step].append(a / b)
    return {step: median(values) for step, values in ratios.items()}


def _in_rotation(tenants):
    return (Flow(f"tenant{n % tenants}") for n in itertools.count())


def many_tenants(bench, depth=100_000):
    """Both queues are equally deep."""
    with ExitStack() as stack:
        sides = []
        for tenants in (depth, 10):
            fleet = stack.enter_context(Fleet("watermarks", ROOMY))
            store, flows = open_store(fleet.port, ROOMY), _in_rotation(tenants)
            sides.append((store, fleet.redis, flows))
            timed = open_store(fleet.port, ROOMY, timed=True)
            filling.fill(timed, QUEUE, itertools.islice(flows, depth))
            for _ in range(100):
                _take_turn(timed, fleet.redis, flows)
            timed.queues.describe([QUEUE], lambda _: Limits())
        ratios, longest = _ratios(*sides), max(map(max, times.values()))
    return [
        *(Figure(f"100,000 tenants over 10: {step}", ratios[step], most=1.2) for step in STEPS),
        Figure("100,000 tenants: longest script (ms)", longest, most=50),
    ]


def tenant_cpu(bench, tasks=400, turns=40):
    """All of Redis's CPU time, with a real sender and a real worker."""

    def take_turn(fleet, tenants):
        def processor_seconds():
            info = fleet.redis.info("cpu")
            return info["used_cpu_sys"] + info["used_cpu_user"]

        fleet.freeze()
        before = processor_seconds()
        fleet.send(Order("noop", 0, tenants[n % len(tenants)]) for n in range(tasks))
        fleet.thaw()
        fleet.wait_until(lambda: not fleet.redis.exists(messages))
        return 1e6 * (processor_seconds() - before) / tasks

    with Fleet("watermarks", ROOMY) as fleet:
        messages = open_store(fleet.port, ROOMY).keys.part(QUEUE, "messages")
        fleet.start_workers(1)
        sides = ([f"tenant{n}" for n in range(10)], [None])
        costs = [[take_turn(fleet, tenants) for tenants in sides] for _ in range(turns + 1)][1:]
    name = "Redis CPU for a task"
    return [
        Figure(f"{name} without a tenant (µs)", median(plain for _, plain in costs)),
        Figure(f"{name} with a tenant, over that", median(a / b for a, b in costs), most=1.4),
    ]


def blocked(bench, sends=50):
    """Half wait for a throttle and half for their ordering keys. This holds the leases ahead."""
    with Fleet("watermarks", ROOMY) as fleet, Fleet("watermarks", ROOMY) as empty:
        store, half = open_store(fleet.port, ROOMY, lease_seconds=3600), bench.blocked // 2
        filling.fill(store, QUEUE, map(filling.throttled, range(half + 1)))
        filling.fill(store, QUEUE, map(filling.ordered, range(half + filling.KEYS)))
        while store.leasing.claim([ClaimRequest(QUEUE, 100)])[0].leases:
            pass
        [status] = store.queues.describe([QUEUE], lambda _: Limits())
        baseline, plain = open_store(empty.port, ROOMY, lease_seconds=3600), itertools.repeat(None)
        sides = (store, fleet.redis, plain), (baseline, empty.redis, plain)
        ratio = _ratios(*sides)["claim"]
        store.catalog.pause_task(filling.PAUSED_TASK, True)
        filling.fill(store, QUEUE, [None] * filling.KEYS, filling.PAUSED_TASK)
        paused_ratio = _ratios(*sides)["claim"]

        fleet.start_workers(1)
        # Each process's first task is slow, whatever the queue holds.
        fleet.send([Order("sleep", 0.2)] * 2)
        fleet.wait_until(lambda: len(fleet.runs()) == 2)
        began = time.monotonic()
        fleet.send(Order("sleep", 0, at=began + 0.05 * n) for n in range(sends))
        fleet.wait_until(lambda: len(fleet.runs()) == 2 + sends)
        sent = fleet.sends()
        longest = max(run.started - sent[run.number].at for run in fleet.runs()[2:])
    name = f"{status.blocked:,} blocked"
    return [
        Figure(f"{name}: longest wait of a free task (ms)", 1000 * longest, most=100),
        Figure(f"{name}: a claim, over one with none blocked", ratio, most=1.2),
        Figure(f"{name}: the same while a task is paused", paused_ratio, most=1.2),
    ]
