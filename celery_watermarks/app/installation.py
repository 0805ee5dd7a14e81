"""`install(app)`, and the late acks that it makes an app's default."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from celery import Celery
from celery.app.annotations import resolve_all

from celery_watermarks import apps, values
from celery_watermarks.compat import patches
from celery_watermarks.compat.settings import NarrowLayer

# Each setting's old-style name, and the task attribute that takes its default from it.
_LATE_ACKS = {
    "task_acks_late": ("CELERY_ACKS_LATE", "acks_late"),
    "task_reject_on_worker_lost": ("CELERY_REJECT_ON_WORKER_LOST", "reject_on_worker_lost"),
}


def install(app: Celery) -> None:
    """Bound the sends of task bodies, send groups whole, and recover tasks that were running.

    On a `watermarks://` broker it turns on `task_acks_late` and `task_reject_on_worker_lost`,
    unless the app sets them, so a task may run twice. It may be called at any time before the
    worker starts, and more than once.
    """
    if not isinstance(app, Celery):
        values.refuse("install's argument", app, "a Celery app")
    app = apps.behind(app)
    patches.apply()
    apps.installed.add(app)
    app.on_after_configure.connect(_add_defaults, weak=False)
    if app.configured:
        _add_defaults(app)


class _Defaults(Mapping[str, bool], NarrowLayer):
    """Consulted at each lookup, since the broker URL may be set after `install`."""

    def __init__(self, app: Celery, celerys_defaults: Mapping[str, Any]) -> None:
        self._app = app
        # Celery's defaults are in the style of the user's settings, which these must not outrank.
        spellings = [name for new, (old, _) in _LATE_ACKS.items() for name in (new, old)]
        self.names = frozenset(name for name in spellings if name in celerys_defaults)

    def __getitem__(self, name: str) -> bool:
        if name in self.names and apps.reads_watermarks(self._app):
            return True
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names if apps.reads_watermarks(self._app) else ())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _add_defaults(sender: Celery, **_: Any) -> None:
    conf = sender.conf
    if not any(isinstance(layer, _Defaults) for layer in conf.maps):
        defaults = _Defaults(sender, conf.maps[-1])
        conf.maps.insert(-1, defaults)
        conf.defaults.insert(-1, defaults)
    for task in list(sender._tasks.values()):
        _take_new_defaults(type(task), sender)


def _take_new_defaults(task_class: type, app: Celery) -> None:
    """For a task that was bound before `install`, and has copied Celery's defaults."""
    # A class's own attributes come first, then the mark of its binding, then what that copied.
    names = list(vars(task_class))
    if "__bound__" not in names:
        return
    copied = set(names[names.index("__bound__") :])
    # The binding also sets what `task_annotations` gives, which is the user's own choice.
    copied.difference_update(*resolve_all(app.annotations, task_class))
    for setting, (_, attribute) in _LATE_ACKS.items():
        if attribute in copied:
            setattr(task_class, attribute, app.conf[setting])
