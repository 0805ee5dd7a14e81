"""Fills a queue through the store, which is quicker than through Celery."""

import itertools

from celery_watermarks.records import Admission, Allowance, Flow, Outgoing, ThrottleUse

PAUSED_TASK, THROTTLE = "paused", "narrow"
KEYS = 1_000
_SENT_AT_ONCE = 20_000

_numbers = itertools.count()


def message(queue, flow=None, task="filler", admission=Admission.ORDINARY):
    """Of 400 bytes. A script can read its task's name, but no worker could run it."""
    id = f"{next(_numbers):016}"
    envelope = (b'\x02["%b"]\n' % task.encode()).ljust(400)
    return Outgoing(queue, id, id.zfill(36), envelope, admission, task=task, flow=flow)


def throttled(number, keys=1):
    """One of each key may run at a time."""
    return Flow(throttles=(ThrottleUse(THROTTLE, str(number % keys), Allowance(concurrency=1)),))


def ordered(number):
    return Flow(ordering_key=str(number % KEYS))


def fill(store, queue, flows, task="filler"):
    """Sends a message for each flow, in large groups. Returns their tasks' ids."""
    task_ids, flows = [], iter(flows)
    while some := list(itertools.islice(flows, _SENT_AT_ONCE)):
        messages = [message(queue, flow, task, Admission.GROUP) for flow in some]
        store.publishing.publish(messages, group=True)
        task_ids += [one.task_id for one in messages]
    return task_ids
