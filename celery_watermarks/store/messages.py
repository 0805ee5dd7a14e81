"""Changes one message at an operator's order."""

from __future__ import annotations

from celery_watermarks.store.redis import oversize
from celery_watermarks.store.session import Session, split_message


def read_message(session: Session, queue: str, id: str) -> tuple[str, bytes] | None:
    """Its task's id and its envelope."""
    key = session.keys.part(queue, "messages")
    (stored,) = oversize.read_values(session.server, key, [id.encode(errors="replace")])
    return None if stored is None else split_message(stored)


def bring_forward(session: Session, queue: str, task_id: str) -> None:
    """For a task that is revoked."""
    session.run_all([(queue, session.call("bring_forward", queue, task_ids=[task_id]))])


def run_now(session: Session, queue: str, id: str, eta: str) -> bool:
    """`eta` is the text that gives it in the message's head, or ''."""
    return bool(session.run_all([(queue, session.call("run_now", queue, id=id, eta=eta))])[0][2])
