"""One run, on one broker."""

import json
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from celery_watermarks.store.keys import Keys
from devtools.chaos import faults
from devtools.chaos.ledger import Tally
from devtools.chaos.settings import EARLY_QUEUE, QUEUES
from devtools.chaos.stage import CELERY, SERVICES, Stage

# With healthy workers and no faults, what has not run after this long a silence never will.
_SILENCE_SECONDS = 30
_REPORT_SECONDS = 30
# A held slot is a field of `flow`. Only `throttles`, which has their numbers, may stay.
_FLOW_PARTS = ("flow", "lines", "flow_leased", "flow_scheduled", "tenants", "openings")


@dataclass(frozen=True)
class Plan:
    """See the options in __main__.py."""

    tasks: int
    minutes: float
    seed: int
    pause: float
    flow_control: bool


@dataclass(frozen=True)
class Outcome:
    tally: Tally
    throttled_leases: int
    over_the_limit: list[str]
    """Tasks that were leased while their key's slots were all held."""
    left_over: list[str]
    """What Redis still has of flow control."""
    faults: int
    crashes: int
    seconds: float

    @property
    def failures(self) -> dict[str, list[str]]:
        tally = self.tally
        found = {
            "Lost": tally.lost,
            "Acknowledged early, and started twice": tally.started_twice,
            "Run under the wrong tenant": tally.wrong_tenant,
            "Started out of order": tally.out_of_order,
            "Leased over the limit": self.over_the_limit,
            "Left in Redis": self.left_over,
        }
        return {failure: names for failure, names in found.items() if names}


def run(scheme: str, directory: Path, plan: Plan) -> Outcome:
    began = time.monotonic()
    with Stage(scheme, directory, plan.flow_control) as stage:
        stage.open()
        dealt = _send_under_fire(stage, plan)
        tally = _let_settle(stage, scheme)
        seconds = time.monotonic() - began
        granted, excess = stage.leases.count()
        outcome = Outcome(tally, granted, excess, _left_over(stage), dealt, stage.crashes, seconds)
        if outcome.failures:
            stage.keep_evidence()
        return outcome


def _send_under_fire(stage: Stage, plan: Plan) -> int:
    ledger, deadline = stage.ledger, time.monotonic() + 60 * plan.minutes
    producers = [
        stage.start(
            f"producer-{n}",
            "-m",
            "devtools.chaos.producer",
            str(plan.seed),
            str(n),
            proxied=bool(n),
        )
        for n in range(2)
    ]
    saboteurs = [
        faults.Saboteur(stage, deck, plan.seed, plan.pause)
        for deck in (faults.OF_REDIS, faults.OF_PROCESSES)
    ]

    def supervise_until(condition: Callable[[], object]) -> None:
        report_at = time.monotonic() + _REPORT_SECONDS
        while not condition():
            if any(producer.poll() for producer in producers):
                raise RuntimeError("A producer crashed. See its log.")
            if any(
                one.ident and not (one.is_alive() or one.finished.is_set()) for one in saboteurs
            ):
                raise RuntimeError("A fault could not be dealt.")
            stage.keep_services_up()
            stage.leases.keep_files()
            if time.monotonic() >= report_at:
                report_at += _REPORT_SECONDS
                progress = f"{ledger.count_accepted():,} accepted, {ledger.count_ended():,} ended"
                print(progress, file=sys.stderr)
            time.sleep(0.1)

    try:
        supervise_until(ledger.count_ended)
        for saboteur in saboteurs:
            saboteur.start()
        supervise_until(lambda: ledger.count_ended() >= plan.tasks or time.monotonic() > deadline)
        supervise_until(lambda: all(one.has_dealt_all for one in saboteurs))
    finally:
        for saboteur in saboteurs:
            saboteur.finished.set()
    ledger.say_enough()
    supervise_until(lambda: not any(one.is_alive() for one in saboteurs))
    stage.proxy.cut()
    supervise_until(lambda: all(producer.poll() == 0 for producer in producers))
    return sum(saboteur.dealt for saboteur in saboteurs)


def _let_settle(stage: Stage, scheme: str) -> Tally:
    """Every process is killed once more. Their successors have all queues, and true clocks."""
    for name in SERVICES:
        stage.signal(name, signal.SIGKILL, whole_group=True)
        stage.services[name].wait()
    ledger, ended, since, counted = stage.ledger, -1, 0.0, False
    while True:
        stage.keep_services_up(skewed=False)
        stage.leases.keep_files()
        if (now_ended := ledger.count_ended()) != ended:
            ended, since, counted = now_ended, time.monotonic(), False
        silence = time.monotonic() - since
        if silence > _SILENCE_SECONDS:
            return ledger.tally(_letters(stage, scheme))
        if silence > 2 and not counted and not _left_over(stage):
            tally, counted = ledger.tally(_letters(stage, scheme)), True
            if not tally.lost:
                return tally
        time.sleep(0.1)


def _left_over(stage: Stage) -> list[str]:
    keys, left = Keys("", 0), []
    for queue in (*QUEUES, EARLY_QUEUE):
        left += [
            key.decode() for key in keys.of_queue(queue, _FLOW_PARTS) if stage.admin.exists(key)
        ]
        if stage.admin.hexists(meta := keys.part(queue, "meta"), "flow"):
            left.append(f"{meta.decode()}[flow]")
    return left


def _letters(stage: Stage, scheme: str) -> dict[str, float]:
    """When each was first buried. Stock has none, so a task that raised on purpose counts."""
    if scheme == "redis":
        return stage.ledger.raised()
    listed = stage.output_of(*CELERY, "watermarks", "dead", "list", "--json")
    burials = [
        (datetime.fromisoformat(letter["buried_at"]).timestamp(), letter["task_id"])
        for letter in json.loads(listed)
    ]
    return {name: at for at, name in sorted(burials, reverse=True)}
