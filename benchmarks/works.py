"""What is measured. Each work takes a trial for each peer, and gives figures by name and peer."""

import os
import signal
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from benchmarks import depth, saturation, turns
from benchmarks.trial import SCHEMES, Trial

WARM_UP = 200

EVERYONE = tuple(SCHEMES)
CELERYS = tuple(peer for peer in EVERYONE if peer != "dramatiq")
BROKERS = ("watermarks", "stock", "rabbitmq", "redis-plus")
ON_REDIS = ("watermarks", "stock", "redis-plus", "dramatiq")
OURS = ("watermarks",)


class Work(NamedTuple):
    measure: Callable[[list[Trial]], dict[str, dict[str, float]]]
    peers: tuple[str, ...]
    long: bool = False
    """Left out unless it is named."""


def one_by_one(measure, trials):
    figures = {}
    for trial in trials:
        for name, value in measure(trial).items():
            figures.setdefault(name, {})[trial.peer] = value
    return figures


def drain(name, pool, count, trials, far=False):
    with ThreadPoolExecutor() as threads:
        brokers = [trial for trial in trials if trial.peer != "ceiling"]
        list(threads.map(lambda trial: trial.produce("backlog", count), brokers))
    workers = []
    for trial in trials:
        workers.append(trial.start_worker(pool, far=far, BACKLOG=3 * count))
        trial.stamps(until=lambda stamps: str(WARM_UP) in stamps)
        os.killpg(workers[-1].pid, signal.SIGSTOP)
    return {f"drain, {name} (tasks/s)": turns.drain_rates(trials, workers, 0.25 if far else 0.1)}


def send(name, job, count, trials):
    senders = {trial.peer: partial(trial.produce, job) for trial in trials}
    return {f"{name} (tasks/s)": turns.sending_rates(senders, count, turns=12_000 // count)}


def refusal(trial):
    senders = {job: partial(trial.produce, job) for job in ("accepted", "refused")}
    rates = turns.sending_rates(senders, 200, turns=60)
    return {"refusals a second, over accepted sends": rates["refused"] / rates["accepted"]}


def latency(trials, count=1_000, each_turn=50):
    for trial in trials:
        trial.start_worker("prefork")
        trial.stamps(until=lambda stamps: "ready" in stamps)
    for _ in range(1 + count // each_turn):
        for trial in trials:
            trial.produce("stamps", each_turn)
    cuts = {}
    for trial in trials:
        stamps = trial.stamps(until=lambda stamps: len(stamps) > count + each_turn)
        waits = [1000 * (at - float(sent)) for sent, at in list(stamps.items())[-count:]]
        cuts[trial.peer] = statistics.quantiles(waits, n=100)
    return {
        f"send to start, p{n} (ms)": {peer: cut[n - 1] for peer, cut in cuts.items()}
        for n in (50, 99)
    }


def redis_costs(trial, count=5_000):
    trial.produce("delay")
    memory, seconds = trial.redis.info("memory")["used_memory"], trial.redis_seconds()
    trial.produce("delay", count)
    memory = trial.redis.info("memory")["used_memory"] - memory
    trial.produce("last")
    trial.start_worker("prefork")
    trial.stamps(until=lambda stamps: "last" in stamps)
    seconds = trial.redis_seconds() - seconds
    return {
        "Redis memory for a waiting task (bytes)": memory / count,
        "Redis CPU for a task, sent and drained (µs)": 1e6 * seconds / count,
    }


def start(trial, count=10_000):
    """From the launch of its process until it has run a task."""
    trial.produce("last")
    queues = ",".join([*(f"q{number}" for number in range(count - 1)), "celery"])
    worker = trial.start_worker("solo", "--queues", queues)
    trial.stamps(until=lambda stamps: "last" in stamps)
    # Only a process that has ended and been waited for counts among the children.
    before = os.times()
    worker.kill()
    worker.wait()
    after = os.times()
    seconds = after.children_user + after.children_system
    seconds -= before.children_user + before.children_system
    return {f"a worker's start with {count:,} queues (CPU seconds)": seconds}


def idle(trial, seconds=20):
    trial.start_worker("prefork", "--queues", ",".join(f"q{number}" for number in range(100)))
    trial.stamps(until=lambda stamps: "ready" in stamps)
    time.sleep(2)
    before = trial.redis.info("stats")["total_commands_processed"]
    time.sleep(seconds)
    commands = trial.redis.info("stats")["total_commands_processed"] - before - 1
    return {"an idle worker on 100 queues (commands/s)": commands / seconds}


def worker_memory(trial):
    worker, sizes = trial.start_worker("solo"), []
    for count in (50_000, 1_000_000):
        trial.produce("feed", count)
        done = trial.stamps(until=lambda stamps: "ready" in stamps).get("last")
        trial.produce("last")
        trial.stamps(until=lambda stamps, done=done: stamps.get("last") != done)
        sizes.append(int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(worker.pid)])))
    return {"a worker's growth over a million tasks (MB)": (sizes[1] - sizes[0]) / 1000}


WORKS = {
    "solo": Work(partial(drain, "solo", "solo", 8_000), EVERYONE),
    "prefork": Work(partial(drain, "prefork with 2 children", "prefork", 5_000), EVERYONE),
    "threads": Work(partial(drain, "2 threads", "threads", 5_000), CELERYS),
    "far": Work(
        partial(drain, "prefork, 1 ms further away", "prefork", 4_000, far=True),
        (*BROKERS, "dramatiq"),
    ),
    "delay": Work(partial(send, "delay(), one at a time", "delay", 200), EVERYONE),
    "groups": Work(partial(send, "groups of 1,000", "groups", 1_000), CELERYS),
    "feed": Work(partial(send, "feed", "feed", 1_000), CELERYS),
    "refusal": Work(partial(one_by_one, refusal), OURS),
    "latency": Work(latency, BROKERS),
    "redis": Work(partial(one_by_one, redis_costs), ON_REDIS),
    "start": Work(partial(one_by_one, start), ("watermarks", "stock")),
    "capacity": Work(partial(one_by_one, saturation.capacity), OURS),
    "idle": Work(partial(one_by_one, idle), OURS, long=True),
    "depth": Work(partial(one_by_one, depth.costs), OURS, long=True),
    "memory": Work(partial(one_by_one, worker_memory), OURS, long=True),
}
