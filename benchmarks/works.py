"""What is measured. Each work takes a trial, and gives figures by name."""

import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks import depth
from benchmarks.trial import SCHEMES, Trial

WARM_UP = 200

EVERYONE = tuple(SCHEMES)
BROKERS = ("watermarks", "stock", "rabbitmq", "redis-plus")
ON_REDIS = ("watermarks", "stock", "redis-plus")
OURS = ("watermarks",)


class Work(NamedTuple):
    measure: Callable[[Trial], dict[str, float]]
    peers: tuple[str, ...]
    long: bool = False
    """Left out unless it is named."""


def _drain_rate(trial, pool, count, far=False):
    if trial.peer != "ceiling":
        trial.produce("backlog", WARM_UP, count)
    trial.start_worker(pool, far=far, BACKLOG=f"{WARM_UP} {count}")
    stamps = trial.stamps(until=lambda stamps: "last" in stamps)
    return count / (stamps["last"] - stamps["first"])


def drain(name, pool, count, trial, far=False):
    return {f"drain, {name} (tasks/s)": _drain_rate(trial, pool, count, far)}


def send(name, job, trial):
    return {f"{name} (tasks/s)": float(trial.produce(job, 4_000))}


def refusal(trial):
    rates = {job: float(trial.produce(job, 5_000)) for job in ("accepted", "refused")}
    return {"refusals a second, over accepted sends": rates["refused"] / rates["accepted"]}


def latency(trial, count=1_000):
    trial.start_worker("prefork")
    trial.stamps(until=lambda stamps: "ready" in stamps)
    trial.produce("stamps", count + 50)
    stamps = trial.stamps(until=lambda stamps: len(stamps) > count + 50)
    waits = [at - float(sent) for sent, at in list(stamps.items())[-count:]]
    cuts = statistics.quantiles(waits, n=100)
    return {"send to start, p50 (ms)": 1000 * cuts[49], "send to start, p99 (ms)": 1000 * cuts[98]}


def redis_costs(trial, count=5_000):
    def processor_seconds():
        info = trial.redis.info("cpu")
        return info["used_cpu_sys"] + info["used_cpu_user"]

    trial.produce("backlog", 0, 1)
    memory, seconds = trial.redis.info("memory")["used_memory"], processor_seconds()
    trial.produce("backlog", count, 1)
    memory = trial.redis.info("memory")["used_memory"] - memory
    trial.start_worker("prefork")
    first = trial.stamps(until=lambda stamps: "last" in stamps)["last"]
    trial.stamps(until=lambda stamps: stamps["last"] > first)
    return {
        "Redis memory for a waiting task (bytes)": memory / count,
        "Redis CPU for a task, sent and drained (µs)": 1e6
        * (processor_seconds() - seconds)
        / count,
    }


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
        trial.produce("backlog", 0, 1)
        trial.stamps(until=lambda stamps, done=done: stamps.get("last") != done)
        sizes.append(int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(worker.pid)])))
    return {"a worker's growth over a million tasks (MB)": (sizes[1] - sizes[0]) / 1000}


WORKS = {
    "solo": Work(partial(drain, "solo", "solo", 5_000), EVERYONE),
    "prefork": Work(partial(drain, "prefork with 2 children", "prefork", 4_000), EVERYONE),
    "threads": Work(partial(drain, "2 threads", "threads", 4_000), EVERYONE),
    "far": Work(partial(drain, "prefork, 1 ms further away", "prefork", 1_000, far=True), BROKERS),
    "delay": Work(partial(send, "delay(), one at a time", "delay"), EVERYONE),
    "groups": Work(partial(send, "groups of 1,000", "groups"), EVERYONE),
    "feed": Work(partial(send, "feed", "feed"), EVERYONE),
    "refusal": Work(refusal, OURS),
    "latency": Work(latency, BROKERS),
    "redis": Work(redis_costs, ON_REDIS),
    "idle": Work(idle, OURS, long=True),
    "depth": Work(depth.costs, OURS, long=True),
    "memory": Work(worker_memory, OURS, long=True),
}
