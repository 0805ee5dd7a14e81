"""Shortcuts in how Celery builds a message, which is most of an async send's work.

Each gives exactly what Celery's or Kombu's code would, so it does no harm to another app.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from celery.app import amqp
from celery.utils.threads import _LocalStack
from kombu.utils.objects import cached_property

from celery_watermarks.compat import reprs, settings


def apply() -> None:
    settings.speed_up()
    reprs.speed_up(amqp)
    _LocalStack.stack = property(_stack_of)
    cached_property.__get__ = _without_lock(cached_property.__get__)


def _stack_of(stacks: Any) -> list[Any]:
    """A send asks five times which task is running. Celery raises two errors for each "none"."""
    local = stacks._local
    own = local.__storage__.get(local.__ident_func__())
    return own["stack"] if own and "stack" in own else []


def _without_lock(original: Callable[..., Any]) -> Callable[..., Any]:
    """A send reads seven of Kombu's cached properties. One that is cached needs no lock."""

    def get(descriptor: Any, instance: Any, owner: Any = None) -> Any:
        try:
            return instance.__dict__[descriptor.attrname]
        except (AttributeError, KeyError):
            pass
        return original(descriptor, instance, owner)

    return get
