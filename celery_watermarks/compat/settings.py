"""Looks up an app's settings as Celery does, in a fraction of the time.

A send reads nine of them. For each, Celery works out every spelling of the name, and raises and
catches a `KeyError` for each spelling in each layer.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from celery.app.defaults import DEFAULTS
from celery.app.utils import Settings

from celery_watermarks.compat.checking import require

_MOST_NAMES = 1_000
_READ_BY_A_SEND = (
    "broker_pool_acquire_timeout",
    "task_always_eager",
    "task_default_queue",
    "task_repr_maxlevels",
    "task_send_sent_event",
)


class NarrowLayer:
    """A layer of settings that never has any but these `names`."""

    names: frozenset[str]


def speed_up() -> None:
    require(Settings, "_to_keys", "key")
    look_up = Settings.__getitem__ = _quicker(Settings.__getitem__)
    # Python would raise and catch an error of its own, before it turned to `__getattr__`.
    for name in DEFAULTS.keys() & _READ_BY_A_SEND:
        setattr(Settings, name, property(_reader(look_up, name)))


def _reader(look_up: Callable[[Any, str], Any], name: str) -> Callable[[Any], Any]:
    def read(settings: Any) -> Any:
        try:
            return look_up(settings, name)
        except KeyError:
            raise AttributeError(name) from None

    return read


def _quicker(original: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    spellings_of: dict[tuple[Any, ...], frozenset[str]] = {}

    def look_up(settings: Any, name: str) -> Any:
        """No value is kept. Celery's versions rank spellings differently, so Celery does that."""
        known = (name, settings.prefix, settings._keys)
        if not (spellings := spellings_of.get(known)):
            spellings = frozenset(settings._to_keys(name))
            if len(spellings_of) < _MOST_NAMES:
                spellings_of[known] = spellings
        found: dict[str, Any] = {}
        for layer in settings.maps:
            if type(layer) is dict:
                for spelling in spellings:
                    if spelling in layer and spelling not in found:
                        found[spelling] = layer[spelling]
            elif not (isinstance(layer, NarrowLayer) and spellings.isdisjoint(layer.names)):
                for spelling in spellings.difference(found):
                    try:
                        found[spelling] = layer[spelling]
                    except KeyError:
                        continue
        if len(found) != 1 or settings.key_t:
            return original(settings, name)
        return found.popitem()[1]

    return look_up
