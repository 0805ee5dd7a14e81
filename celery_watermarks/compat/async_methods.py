"""Gives every task and signature `adelay` and `aapply_async`.

What they need is loaded and patched at the first call, so a process that makes none pays nothing.
"""

from __future__ import annotations

from functools import cache, partial
from types import ModuleType
from typing import Any

import celery
from celery import signals
from celery.canvas import Signature
from celery.result import ResultSet

from celery_watermarks.compat.checking import require
from celery_watermarks.compat.patching import wrap


def add() -> None:
    """A later Celery may have methods of these names, and then keeps them."""
    for owner, apply in ((celery.Task, _apply_task), (Signature, _apply_signature)):
        if not hasattr(owner, "aapply_async"):
            owner.aapply_async, owner.adelay = apply, _delay


async def _delay(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As `delay`, without blocking the event loop."""
    return await self.aapply_async(args, kwargs)


async def _apply_task(self: Any, /, *args: Any, **options: Any) -> Any:
    """As `apply_async`, without blocking the event loop."""
    return await sends().send_task(self, args, options)


async def _apply_signature(self: Any, /, *args: Any, **options: Any) -> Any:
    """As `apply_async`, without blocking the event loop."""
    return await sends().send_signature(self, args, options)


@cache
def sends() -> ModuleType:
    """`aio/sends.py`, with the patches that it relies on."""
    from celery_watermarks.aio import results, sends
    from celery_watermarks.compat import send_shortcuts

    send_shortcuts.apply()
    backend_of = celery.Celery.backend.fget
    celery.Celery.backend = property(partial(results.backend_in_use, backend_of))
    wrap(ResultSet, "iter_native", results.subscribe_members)
    for signal in (signals.after_task_publish, signals.task_sent):
        require(type(signal), "_live_receivers", "sender")
        signal._live_receivers = partial(sends.receivers_once_stored, signal._live_receivers)
    return sends
