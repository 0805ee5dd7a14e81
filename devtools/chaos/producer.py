"""Sends workflows until the ledger says enough. It forks after connecting, as gunicorn may."""

import itertools
import os
import random
import sys
import time
from collections.abc import Callable, Iterator

from celery import chain, chord, group
from celery.canvas import Signature
from django import db
from django.db import transaction
from kombu.exceptions import OperationalError

from celery_watermarks import QueueSaturated
from devtools.chaos import settings
from devtools.chaos.settings import EARLY_QUEUE, ON_WATERMARKS, QUEUES
from devtools.chaos.shop import (
    app,
    at_most_once,
    fail,
    ledger,
    ordered,
    retry_once,
    step,
    throttled,
)

Step = Callable[..., Signature]

# Each shape, and how often it is sent.
SHAPES: dict[Callable[[Step], Signature], int] = {
    lambda new: new().set(ignore_result=True): 60,
    lambda new: new().set(countdown=1, ignore_result=True): 8,
    lambda new: new(retry_once): 8,
    lambda new: new(fail): 1,
    lambda new: new(at_most_once).set(queue=EARLY_QUEUE): 10,
    lambda new: chain(new(), new(), new()): 8,
    lambda new: group(new(), new(), new(), new()): 5,
    lambda new: chord([new(), new(), new()], new()): 5,
    lambda new: chain(new(), chord([new(), new()], new())): 5,
}
SHARE_THROUGH_THE_OUTBOX = 0.2
SHARE_WITH_A_TENANT = 0.4
# Tasks of one key are sent so many in a row, or they would seldom meet.
BURST = 5
SENDERS = 4
# The stock transport raises errors of many kinds.
REFUSALS = (QueueSaturated, OperationalError) if ON_WATERMARKS else Exception
# Nor does it ever refuse, so the producers slow down by themselves at this backlog.
LONG_BACKLOG = 3000


class Sender:
    """One of `SENDERS`. Each has ordering keys of its own, so it knows the order of their tasks."""

    def __init__(self, seed: str, index: int) -> None:
        self._chance = random.Random(f"{seed} {index}")
        self._labels = (f"{index}-{number}" for number in itertools.count())
        self._ordering_keys = range(index, settings.ORDERING_KEYS, SENDERS)
        self._last_accepted: dict[int, str] = {}

    def send_until_enough(self) -> None:
        kinds = {self._send_workflow: 92, self._send_throttled: 4, self._send_ordered: 4}
        for number in itertools.count():
            if ledger.has_enough():
                return
            if number % 10 == 0 and ledger.count_accepted() - ledger.count_ended() > LONG_BACKLOG:
                time.sleep(1)
            (send,) = self._chance.choices(list(kinds), list(kinds.values()))
            try:
                for names in send():
                    ledger.note_accepted(names)
            except REFUSALS:
                time.sleep(0.2)

    def _send_workflow(self) -> Iterator[list[str]]:
        chance, tenant, names = self._chance, _tenant_or_none(self._chance), []
        workflow = self._new_workflow(tenant)

        def new(task=step) -> Signature:
            names.append(f"{workflow}.{len(names)}")
            return task.si().set(task_id=names[-1], queue=chance.choice(QUEUES))

        (shape,) = chance.choices(list(SHAPES), list(SHAPES.values()))
        _send(shape(new), tenant, chance.random() < SHARE_THROUGH_THE_OUTBOX)
        yield names

    def _send_throttled(self) -> Iterator[list[str]]:
        key = self._chance.randrange(settings.THROTTLED_KEYS)
        for _ in range(BURST):
            tenant = _tenant_or_none(self._chance)
            name = f"{self._new_workflow(tenant, f'slot{key}')}.0"
            task = throttled.si(key).set(task_id=name, queue=QUEUES[0])
            _send(task, tenant, self._chance.random() < SHARE_THROUGH_THE_OUTBOX)
            yield [name]

    def _send_ordered(self) -> Iterator[list[str]]:
        """A key keeps to one tenant, one queue and one way, since order holds only within those."""
        key = self._chance.choice(self._ordering_keys)
        habits = random.Random(key)
        tenant, queue = _tenant_or_none(habits), habits.choice(QUEUES)
        through_outbox = habits.random() < SHARE_THROUGH_THE_OUTBOX
        for _ in range(BURST):
            name = f"{self._new_workflow(tenant, f'order{key}')}.0"
            retries, fails = self._chance.choice([0, 0, 0, 1, 2]), self._chance.random() < 0.02
            task = ordered.si(key, self._last_accepted.get(key), retries, fails)
            _send(task.set(task_id=name, queue=queue), tenant, through_outbox)
            self._last_accepted[key] = name
            yield [name]

    def _new_workflow(self, *tags: str | None) -> str:
        return "-".join([next(self._labels), *filter(None, tags)])


def _tenant_or_none(chance: random.Random) -> str | None:
    """The first tenant sends as much as all the others."""
    number = chance.choice([0, chance.randrange(1, settings.TENANTS)])
    return f"tenant{number}" if chance.random() < SHARE_WITH_A_TENANT else None


def _send(workflow: Signature, tenant: str | None, through_outbox: bool) -> None:
    options = {"tenant": tenant} if tenant and settings.HAS_FLOW_CONTROL else {}
    if through_outbox:
        with transaction.atomic():
            workflow.apply_async(outbox=True, **options)
    else:
        workflow.apply_async(**options)


if __name__ == "__main__":
    seed, first = sys.argv[1], 2 * int(sys.argv[2])
    with app.producer_or_acquire() as producer:
        producer.connection.ensure_connection()
    db.connections.close_all()
    if child := os.fork():
        Sender(seed, first).send_until_enough()
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    Sender(seed, first + 1).send_until_enough()
