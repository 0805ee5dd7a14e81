"""What was accepted and what ran, in a Redis of its own that no fault touches.

A task's name is `<workflow>.<step>`, and is also its id. A workflow's name ends with its tags, such
as `-tenant7`, which tell the checks what to expect of its tasks.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf

import redis

from devtools.servers import HOST


def workflow_of(name: str) -> str:
    return name.partition(".")[0]


def tag_in(name: str, kind: str) -> str | None:
    found = re.search(rf"-({kind}\d+)", name)
    return found and found[1]


@dataclass(frozen=True)
class Tally:
    accepted: int
    completed: int
    buried: int
    duplicated: int
    lost: list[str]
    started_twice: list[str]
    """Of the tasks that are acknowledged early."""
    with_tenant: int
    wrong_tenant: list[str]
    """They ran under another tenant than their workflow's, or under none."""
    ordered: int
    out_of_order: list[str]
    """They started before their predecessor had ended or been buried."""


class Ledger:
    def __init__(self, port: int) -> None:
        self._redis = redis.Redis(HOST, port, decode_responses=True)

    def note_accepted(self, names: Iterable[str]) -> None:
        self._redis.sadd("accepted", *names)

    def note_completed(self, name: str) -> None:
        self._redis.hincrby("completed", name)

    def note_early_start(self, name: str) -> None:
        self._redis.hincrby("early starts", name)

    def note_raised(self, name: str) -> None:
        self._redis.hsetnx("raised", name, self._now())

    def note_wrong_tenant(self, name: str) -> None:
        self._redis.sadd("wrong tenant", name)

    def note_ordered_start(self, name: str, predecessor: str | None) -> None:
        """Only the tally can tell whether a predecessor that has not completed was buried."""
        if predecessor and not self._redis.hexists("completed", predecessor):
            self._redis.hsetnx("overtaking", f"{name} {predecessor}", self._now())

    def raised(self) -> dict[str, float]:
        return {name: float(at) for name, at in self._redis.hgetall("raised").items()}

    def count_accepted(self) -> int:
        return self._redis.scard("accepted")

    def count_ended(self) -> int:
        return self._redis.hlen("completed") + self._redis.hlen("raised")

    def say_enough(self) -> None:
        self._redis.set("enough", 1)

    def has_enough(self) -> bool:
        return bool(self._redis.exists("enough"))

    def tally(self, letters: Mapping[str, float]) -> Tally:
        """`letters` says when each was buried. A step that waits behind one counts as buried."""
        accepted = self._redis.smembers("accepted")
        runs = self._redis.hgetall("completed")
        halted = set(map(workflow_of, letters))
        unfinished = accepted.difference(runs)
        lost = sorted(name for name in unfinished if workflow_of(name) not in halted)
        overtaking = [
            (*pair.split(), float(at)) for pair, at in self._redis.hgetall("overtaking").items()
        ]
        return Tally(
            accepted=len(accepted),
            completed=len(accepted) - len(unfinished),
            buried=len(unfinished) - len(lost),
            duplicated=sum(int(runs.get(name, 0)) > 1 for name in accepted),
            lost=lost,
            started_twice=[n for n, k in self._redis.hgetall("early starts").items() if int(k) > 1],
            with_tenant=sum(bool(tag_in(name, "tenant")) for name in accepted),
            wrong_tenant=sorted(self._redis.smembers("wrong tenant")),
            ordered=sum(bool(tag_in(name, "order")) for name in accepted),
            out_of_order=[name for name, first, at in overtaking if letters.get(first, inf) > at],
        )

    def _now(self) -> float:
        """By this Redis's clock, since some workers' clocks are off."""
        seconds, microseconds = self._redis.time()
        return seconds + microseconds / 1e6
