"""Checks that the fleet's processes have the same limits in their settings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.limits import Limits
from celery_watermarks.operations.doctor.findings import Finding
from celery_watermarks.store.catalog import Change
from celery_watermarks.store.snapshot import Snapshot
from celery_watermarks.wording import some_of

_REMEMBERED_SECONDS = 24 * 60 * 60
_REMEDY = "Give every process the same `watermarks` setting, or leave it out of all apps but one."


def check(app: Celery, stored: Snapshot) -> Iterator[Finding]:
    store = apps.link_of(app).store
    differing = set()
    for pattern, own in store.settings.patterns.items():
        if (theirs := stored.patterns.get(pattern)) and theirs != own:
            differing.add(pattern)
            problem = (
                f"Redis has ({theirs}) for {pattern!r}, and this app's settings have "
                f"({_text(own)}). Whichever process starts last wins."
            )
            yield Finding("limits", "warning", problem, _REMEDY)
    recent: dict[str, list[Change]] = {}
    for change in store.catalog.changes():
        if change.at > stored.now - _REMEMBERED_SECONDS:
            recent.setdefault(change.pattern, []).append(change)
    for pattern, changes in recent.items():
        if _came_back(changes):
            yield _flapping(pattern, changes)
        elif pattern not in differing and changes[-1].new:
            last = changes[-1]
            problem = (
                f"In the last day a process on {last.host} changed {pattern!r} from "
                f"({_text(last.old)}) to ({last.new})."
            )
            yield Finding("limits", "note", problem, f"If that was no deploy: {_REMEDY}")


def _text(limits: Limits | None) -> str:
    return str(limits or "unset")


def _came_back(changes: Sequence[Change]) -> bool:
    """A deploy moves limits forward. Processes that disagree move them back."""
    return any(change.new in [c.old for c in changes[:at]] for at, change in enumerate(changes))


def _flapping(pattern: str, changes: Sequence[Change]) -> Finding:
    sides = list(dict.fromkeys(f"({_text(change.new)}) on {change.host}" for change in changes))
    problem = (
        f"Producers disagree on {pattern!r}, unless a deploy was rolled back: in the last day "
        f"starting processes changed it {len(changes)} times, between {some_of(sides)}."
    )
    return Finding("limits", "warning", problem, _REMEDY)
