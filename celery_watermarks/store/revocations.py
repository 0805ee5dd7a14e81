"""The ids of revoked tasks, in one set for all queues, since a revoke does not name a queue."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.redis.server import command, evaluate
from celery_watermarks.store.scripts import script
from celery_watermarks.store.session import Session

# As long as a worker remembers one.
_KEPT_MS = 3 * 60 * 60 * 1000
_IDS_AT_ONCE = 500
_QUEUES_AT_ONCE = 200
_FORGOTTEN_AT_ONCE = 2_000
_NONE_SECONDS = 0.1


def record(session: Session, task_ids: Sequence[str]) -> None:
    keys = (session.keys.revoked, session.keys.revoked_fresh)
    for some in chunks(task_ids, _IDS_AT_ONCE):
        session.server.run(evaluate(script("revoke"), keys, task_ids=some))


def among(session: Session, task_ids: Sequence[str]) -> set[str]:
    """For a claim on a Cluster, whose script cannot reach the set."""
    key, run = session.keys.revoked, session.server.run
    # A revoke that is younger than that reaches the worker as a broadcast.
    if not session.recently("revoked", _NONE_SECONDS, lambda: run(command("EXISTS", key))):
        return set()
    return read(session, task_ids)


def read(session: Session, task_ids: Sequence[str]) -> set[str]:
    """Those of them that are revoked."""
    ask = command("ZMSCORE", session.keys.revoked, *task_ids)
    times = session.server.run(ask) if task_ids else ()
    return {task_id for task_id, at in zip(task_ids, times, strict=True) if at}


def look_up(session: Session, task_ids: Sequence[bytes]) -> list[dict[str, object]]:
    """For a publish on a Cluster, which would merge repeats into these tasks."""
    try:
        times = session.server.run(command("ZMSCORE", session.keys.revoked, *task_ids))
    except StoreUnavailable:
        # Their master is away. A repeat that is not merged only runs once more.
        times = [True] * len(task_ids)
    return [{"task_id": id, "is_revoked": bool(at)} for id, at in zip(task_ids, times, strict=True)]


def any_are_fresh(session: Session) -> bool:
    return bool(session.server.run(command("EXISTS", session.keys.revoked_fresh)))


def bring_forward(session: Session, queues: Sequence[str]) -> None:
    """Looks for the fresh ones among every queue's scheduled and blocked messages."""
    fresh, run = session.keys.revoked_fresh, session.server.run
    while task_ids := run(command("ZRANGE", fresh, 0, _IDS_AT_ONCE - 1)):
        for some in chunks(queues, _QUEUES_AT_ONCE):
            asks = [command("EXISTS", *session.keys.of_queue(q, ("by_task", "flow"))) for q in some]
            having = [q for q, has in zip(some, session.server.run_all(asks), strict=True) if has]
            session.run_all(
                [(q, session.call("bring_forward", q, task_ids=task_ids)) for q in having]
            )
        run(command("ZREM", fresh, *task_ids))


def forget_old(session: Session, longest_wait: Callable[[], float]) -> None:
    """One is also kept while any message that is older than it still waits."""
    key, run = session.keys.revoked, session.server.run
    if not (oldest := run(command("ZRANGE", key, 0, 0, "WITHSCORES"))):
        return
    spent_ms = int(run(command("TIME")._replace(near=key.encode()))[0]) * 1000 - _KEPT_MS
    if float(oldest[1]) > spent_ms or any_are_fresh(session):
        return
    spent_ms -= int(longest_wait() * 1000)
    window = ("-inf", spent_ms, "BYSCORE", "LIMIT", 0, _FORGOTTEN_AT_ONCE)
    while task_ids := run(command("ZRANGE", key, *window)):
        run(command("ZREM", key, *task_ids))
