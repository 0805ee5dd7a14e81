"""The operating system's threads and locks, even after gevent or eventlet has replaced Python's."""

from __future__ import annotations

import _thread
import sys
from collections.abc import Callable
from typing import Any


def new_lock() -> Any:
    return _original("allocate_lock")()


def start_thread(function: Callable[..., object], *arguments: object) -> None:
    _original("start_new_thread")(function, arguments)


def is_replaced() -> bool:
    """Whether this process may run greenlets in place of threads."""
    return "gevent.monkey" in sys.modules or "eventlet.patcher" in sys.modules


def is_beside_gevent() -> bool:
    """Whether gevent runs in another thread than this, which then cannot use its sockets."""
    monkey = sys.modules.get("gevent.monkey")
    is_patched = monkey and monkey.is_module_patched("socket")
    return bool(is_patched and not sys.modules["gevent"].get_hub().main_hub)


def _original(name: str) -> Any:
    if (patcher := sys.modules.get("eventlet.patcher")) and patcher.is_monkey_patched("thread"):
        return getattr(patcher.original("_thread"), name)
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original("_thread", name) if monkey else getattr(_thread, name)
