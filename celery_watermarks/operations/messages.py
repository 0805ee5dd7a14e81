"""An operator's orders for one message, which `peeking` has shown."""

from __future__ import annotations

import json

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.operations.queues import check_exists
from celery_watermarks.store import messages
from celery_watermarks.transport import codec


def revoke(app: Celery, queue: str, id: str) -> bool:
    """Revokes the task of the message with this `Glimpse.id`. False if it has left the queue.

    The worker that claims it discards it, and a scheduled or blocked one goes to the front for
    that. A task that has started runs on.
    """
    check_exists(app, queue)
    store = apps.link_of(app).store
    if not (found := messages.read_message(store.session, queue, id)):
        return False
    if not (task_id := found[0]):
        raise ConfigurationError(f"Message {id!r} is no task, so only a purge can remove it.")
    store.queues.revoke([task_id])
    # A worker that has prefetched it hears of it only by the broadcast.
    app.control.revoke(task_id)
    messages.bring_forward(store.session, queue, task_id)
    return True


def run_now(app: Celery, queue: str, id: str) -> bool:
    """Makes the scheduled message with this `Glimpse.id` due. False if it is not scheduled.

    Its throttles and its ordering key still hold.
    """
    check_exists(app, queue)
    session = apps.link_of(app).store.session
    if not (found := messages.read_message(session, queue, id)):
        return False
    return messages.run_now(session, queue, id, _eta_in(*found))


def _eta_in(task_id: str, envelope: bytes) -> str:
    """As `transport/codec.py` has written it, or ''."""
    try:
        opened = codec.decode(envelope, task_id, inert=True)
    except ValueError:
        return ""
    if "task" not in opened.headers and task_id:
        raise ConfigurationError(
            f"Task {task_id!r} was sent in Celery's protocol 1, which has its ETA in its body, "
            "and a worker would wait for that. Revoke it, and send it again."
        )
    eta = opened.headers.get("eta")
    return f'"eta":{json.dumps(eta)}' if isinstance(eta, str) and len(eta) > 1 else ""
