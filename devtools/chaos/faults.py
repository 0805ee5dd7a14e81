"""The faults. Those of Redis and the network come one at a time, beside those of the processes."""

import random
import signal
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from devtools.chaos.settings import LEASE_SECONDS, QUEUES
from devtools.chaos.stage import CELERY, SERVICES, WORKERS, Stage
from devtools.proxy import FAULTS

Fault = Callable[[Stage, random.Random], None]


def _for_a_while(seconds: float, begin: Callable[[], object], end: Callable[[], object]) -> None:
    begin()
    time.sleep(seconds)
    end()


def fill_memory(stage: Stage, chance: random.Random) -> None:
    limit = partial(stage.admin.config_set, "maxmemory")
    _for_a_while(chance.uniform(0.5, 2), partial(limit, 1), partial(limit, 0))


def flush_scripts(stage: Stage, chance: random.Random) -> None:
    stage.admin.script_flush()


def crash_redis(stage: Stage, chance: random.Random) -> None:
    _for_a_while(chance.uniform(0, 3 * LEASE_SECONDS), stage.broker.kill, stage.broker.start)


def freeze_redis(stage: Stage, chance: random.Random) -> None:
    _for_a_while(chance.uniform(0, 2 * LEASE_SECONDS), stage.broker.freeze, stage.broker.thaw)


def cut_connections(stage: Stage, chance: random.Random) -> None:
    stage.proxy.cut()


def leave_connections_half_open(stage: Stage, chance: random.Random) -> None:
    stage.proxy.silence()


def stall_connections(stage: Stage, chance: random.Random) -> None:
    _for_a_while(chance.uniform(0, 2 * LEASE_SECONDS), stage.proxy.stall, stage.proxy.resume)


def break_single_calls(stage: Stage, chance: random.Random) -> None:
    stage.proxy.deliver_delayed()
    for fault in FAULTS:
        stage.proxy.break_at(lambda request: random.random() < 0.05, fault)


def stop_warm(stage: Stage, chance: random.Random) -> None:
    stage.signal(chance.choice(list(SERVICES)), signal.SIGTERM)


def stop_cold(stage: Stage, chance: random.Random) -> None:
    stage.signal(chance.choice(WORKERS), signal.SIGQUIT)


def kill_worker(stage: Stage, chance: random.Random) -> None:
    stage.signal(chance.choice(WORKERS), signal.SIGKILL, whole_group=True)


def kill_relay(stage: Stage, chance: random.Random) -> None:
    stage.signal("relay", signal.SIGKILL)


def freeze_worker(stage: Stage, chance: random.Random) -> None:
    send = partial(stage.signal, chance.choice(WORKERS), whole_group=True, ends=False)
    _for_a_while(2 * LEASE_SECONDS, partial(send, signal.SIGSTOP), partial(send, signal.SIGCONT))


def drop_a_queue_for_a_while(stage: Stage, chance: random.Random) -> None:
    queue, worker = chance.choice(QUEUES), f"{chance.choice(WORKERS)}@chaos"
    for order in ("cancel_consumer", "add_consumer"):
        stage.start("control", *CELERY, "control", "--destination", worker, order, queue).wait()


OF_REDIS = (
    *(fill_memory, flush_scripts, crash_redis, freeze_redis),
    *(cut_connections, leave_connections_half_open, stall_connections, break_single_calls),
)
OF_PROCESSES = (
    stop_warm,
    stop_cold,
    kill_worker,
    kill_relay,
    freeze_worker,
    drop_a_queue_for_a_while,
)


class Saboteur(threading.Thread):
    """Deals its faults like cards, so that each comes once in every round."""

    def __init__(self, stage: Stage, faults: Sequence[Fault], seed: int, pause: float) -> None:
        super().__init__(daemon=True)
        self._stage = stage
        self._faults = faults
        self._chance = random.Random(seed)
        self._pause = pause
        self.finished = threading.Event()
        self.dealt = 0

    @property
    def has_dealt_all(self) -> bool:
        return self.dealt >= len(self._faults)

    def run(self) -> None:
        while True:
            for fault in self._chance.sample(self._faults, len(self._faults)):
                if self.finished.wait(self._chance.uniform(0, 2 * self._pause)):
                    return
                fault(self._stage, self._chance)
                self.dealt += 1
