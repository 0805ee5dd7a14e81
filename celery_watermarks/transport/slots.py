"""Says which worker's slot the running code holds, in the worker's process or in a child of it."""

from __future__ import annotations

import os
import secrets
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from celery._state import _task_stack

# In the environment, since that reaches a child whether it is forked or spawned.
_VARIABLE = "CELERY_WATERMARKS_WORKER"

in_process: dict[str, Callable[[int], None]] = {}
"""The workers that run tasks in this process, each with what to tell how many of them wait."""

caller_thread: ContextVar[int] = ContextVar("caller_thread", default=0)
"""The thread that an async send is made for, since others do its work."""


class Slot(NamedTuple):
    worker: str
    name: str


def name_this_process() -> None:
    """For a worker's main process, before it has children. Two workers may share a node name."""
    own = f"{os.getpid()}-"
    if not os.environ.get(_VARIABLE, "").startswith(own):
        os.environ[_VARIABLE] = own + secrets.token_hex(6)


def worker_id(node_name: str) -> str:
    return f"{node_name}-{os.environ.get(_VARIABLE)}"


def held() -> Slot | None:
    """None outside a task, and in a thread that a task has started."""
    if _VARIABLE in os.environ:
        for task in _task_stack.stack:
            for request in task.request_stack.stack:
                if not (request.called_directly or request.is_eager):
                    name = f"{os.getpid()}-{caller_thread.get() or threading.get_ident()}"
                    return Slot(worker_id(request.hostname), name)
    return None
