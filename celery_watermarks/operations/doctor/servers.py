"""Checks how each master is set up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from celery import Celery

from celery_watermarks import apps, units
from celery_watermarks.errors import StoreError
from celery_watermarks.facts import QueueStatus
from celery_watermarks.limits import Limits, matching
from celery_watermarks.operations.doctor.findings import Finding, Level
from celery_watermarks.operations.queues import memory_in_use
from celery_watermarks.store.health import Master, masters
from celery_watermarks.store.snapshot import Snapshot
from celery_watermarks.store.tallies import INGRESS_BYTES
from celery_watermarks.wording import some_of

_SMALL_MESSAGE_BYTES = 300
_SETTINGS = {"eviction": "maxmemory-policy", "persistence": "appendonly", "memory": "maxmemory"}


def check(app: Celery, queues: Sequence[QueueStatus], stored: Snapshot) -> Iterator[Finding]:
    store = apps.link_of(app).store
    needs = {queue.name: _need_of(queue) for queue in queues}
    # A pattern that no queue has matched yet will match one at least.
    patterns = {**stored.patterns, **store.settings.patterns}
    used = {pattern for queue in queues for pattern in matching(queue.name, patterns)[:1]}
    needs |= {name: _need(one) for name, one in patterns.items() if one and name not in used}
    try:
        found = masters(store.session, [name for name, need in needs.items() if any(need)])
    except StoreError as error:
        yield from (_unknown(check, str(error)) for check in _SETTINGS)
        return
    for use in memory_in_use(app):
        if use.is_nearly_full:
            level: Level = "error" if use.used >= use.maxmemory else "warning"
            yield Finding("memory", level, f"{use.fill} {use.holders}", use.remedy)
    for master in found:
        yield from _eviction(master)
        yield from _persistence(master)
        yield from _memory(master, {name: needs[name] for name in master.queues})


def _unknown(check: str, why: str) -> Finding:
    setting = _SETTINGS[check]
    return Finding(
        check,
        "warning",
        f"Cannot read {setting}. {why}",
        f"Allow this user INFO, or look {setting} up in your provider's console.",
    )


def _unreported(check: str, master: Master) -> Finding:
    return _unknown(check, f"Redis at {master.address} leaves it out of INFO.")


def _eviction(master: Master) -> Iterator[Finding]:
    policy = master.info.get("maxmemory_policy")
    remedy = "Set maxmemory-policy to noeviction. Keep caches on another Redis."
    said = f"Redis at {master.address} has maxmemory-policy {policy}"
    if policy is None:
        yield _unreported("eviction", master)
    elif policy.startswith("volatile"):
        problem = f"{said}. Queues are safe, but results, chords' counters and replies are not."
        yield Finding("eviction", "warning", problem, remedy)
    elif policy != "noeviction":
        yield Finding("eviction", "error", f"{said}, so it deletes queues when it is full.", remedy)


def _persistence(master: Master) -> Iterator[Finding]:
    info, where = master.info, f"Redis at {master.address}"
    if "aof_enabled" not in info:
        yield _unreported("persistence", master)
    elif info["aof_enabled"] == "0":
        problem = (
            f"{where} has no append-only file, so a crash loses every message since its last "
            "snapshot, if it takes any."
        )
        remedy = "Set appendonly to yes, and appendfsync to everysec or always."
        if int(info.get("connected_slaves", 0)):
            problem += " A replica helps only if it is promoted before the master restarts."
            yield Finding("persistence", "warning", problem, remedy)
        else:
            yield Finding("persistence", "error", problem, remedy)
    elif info.get("aof_last_write_status", "ok") != "ok":
        problem = f"{where} cannot write its append-only file."
        yield Finding("persistence", "error", problem, "See its log, and free space on its disk.")


def _need(limits: Limits, message_bytes: float = _SMALL_MESSAGE_BYTES) -> tuple[float, float]:
    """The bytes that `hard_bytes` allows, and those that work may come to at the ceilings."""
    limits = limits.with_ceilings()
    by_count = None if limits.ceiling is None else limits.ceiling * message_bytes
    bounds = [bound for bound in (by_count, limits.ceiling_bytes) if bound is not None]
    return limits.hard_bytes or 0, min(bounds, default=0)


def _need_of(queue: QueueStatus) -> tuple[float, float]:
    accepted, size = (queue.counters.get(name, 0) for name in ("accepted", INGRESS_BYTES))
    limits = Limits(
        hard_bytes=queue.hard_bytes, ceiling=queue.ceiling, ceiling_bytes=queue.ceiling_bytes
    )
    return _need(limits, size / accepted) if accepted else _need(limits)


def _memory(master: Master, needs: Mapping[str, tuple[float, float]]) -> Iterator[Finding]:
    maxmemory = int(master.info.get("maxmemory", 0))
    memory = maxmemory or int(master.info.get("total_system_memory", 0))
    if not memory:
        yield _unreported("memory", master)
        return
    has = f"Redis at {master.address} has {units.size(memory)}"
    outcome = (
        f"{has} of maxmemory. Once that is used, every queue refuses, whatever its marks."
        if maxmemory
        else f"{has} and no maxmemory. Once that is used, the system kills it."
    )
    remedy = f"Lower the marks, or {'raise' if maxmemory else 'add memory and set'} maxmemory."
    grades: tuple[tuple[Level, str], ...] = (("error", "hard_bytes"), ("warning", "ceilings"))
    for at, (level, marks) in enumerate(grades):
        sizes = {name: need[at] for name, need in needs.items() if need[at]}
        if (total := sum(sizes.values())) > memory:
            largest = some_of([repr(name) for name in sorted(sizes, key=lambda n: -sizes[n])])
            problem = f"The {marks} of {largest} allow {units.size(total)}, and {outcome}"
            yield Finding("memory", level, problem, remedy)
            return
