"""One queue of a real store, driven without Celery."""

import itertools
from contextlib import suppress

from celery_watermarks import QueueSaturated
from celery_watermarks.records import Admission, Allowance, Flow, Outgoing, ThrottleUse
from celery_watermarks.store import leasing
from celery_watermarks.store.leasing import ClaimRequest

QUEUE = "q"


def throttle(name="crm", key="", **numbers):
    return (ThrottleUse(name, key, Allowance(**numbers)),)


class Flowing:
    """A message's task id is the `name` that it was sent with, and tests know it by that."""

    def __init__(self, store, client):
        self.store, self.client = store, client
        self.leases = {}
        self._numbers = itertools.count()

    def message(self, name="", admission="ordinary", task="t", fields=(), **flow):
        envelope = b'\x02["%b"]\n' % task.encode()
        given = dict(fields, task=task, flow=Flow(**flow) if flow else None)
        id = f"m{next(self._numbers)}"
        return Outgoing(
            QUEUE, id, name or flow.get("tenant", ""), envelope, Admission(admission), **given
        )

    def send(self, *args, **options):
        return self.store.publishing.publish([self.message(*args, **options)])

    def send_many(self, count, *args, **options):
        messages = [self.message(*args, **options) for _ in range(count)]
        self.store.publishing.publish(messages, admitted=True)

    def fill(self, most=10_000, **options):
        """Returns how many got in."""
        accepted = 0
        with suppress(QueueSaturated):
            while accepted < most:
                self.send(**options)
                accepted += 1
        return accepted

    def ask(self, amount=100, done=(), **options):
        acks = [leasing.acknowledgement(self.leases[name].pop(0)) for name in done]
        [claim] = self.store.leasing.claim([ClaimRequest(QUEUE, amount, **options)], acks)
        for message, lease in zip(claim.messages, claim.leases, strict=True):
            self.leases.setdefault(message.task_id, []).append(lease)
        return claim

    def claim(self, *args, **options):
        return [message.task_id for message in self.ask(*args, **options).messages]

    def status(self):
        return self.store.queues.describe([QUEUE], None)[0]

    def key(self, part):
        return self.store.keys.part(QUEUE, part)

    def parts(self):
        return {key.rpartition(b":")[2].decode() for key in self.client.keys("*{q:*")}
