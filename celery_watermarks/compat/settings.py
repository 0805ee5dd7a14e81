"""Looks up an app's settings as Celery does, in a third of the time.

A send reads eight of them. For each, Celery works out every spelling of the name, and raises and
catches a `KeyError` for each spelling in each layer. That is a sixth of an async send's work.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from celery.app.utils import Settings

from celery_watermarks.compat.checking import require

_MOST_NAMES = 1_000
_ABSENT = object()


def speed_up() -> None:
    require(Settings, "_to_keys", "key")
    Settings.__getitem__ = _quicker(Settings.__getitem__)


def _quicker(original: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    spellings_of: dict[tuple[Any, ...], tuple[str, ...]] = {}

    def look_up(settings: Any, name: str) -> Any:
        """No value is kept. Celery's versions rank spellings differently, so Celery does that."""
        known = (name, settings.prefix, settings._keys)
        if not (spellings := spellings_of.get(known)):
            spellings = tuple(dict.fromkeys(settings._to_keys(name)))
            if len(spellings_of) < _MOST_NAMES:
                spellings_of[known] = spellings
        found = _ABSENT
        for spelling in spellings:
            for layer in settings.maps:
                if type(layer) is dict:
                    if spelling not in layer:
                        continue
                    value = layer[spelling]
                else:
                    try:
                        value = layer[spelling]
                    except KeyError:
                        continue
                if found is not _ABSENT:
                    return original(settings, name)
                found = value
                break
        return original(settings, name) if found is _ABSENT or settings.key_t else found

    return look_up
