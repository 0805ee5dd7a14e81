"""Lets the feed of a `postpone=True` task resume where an earlier run of the task stopped."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from itertools import islice
from typing import Any

from celery import Task
from celery._state import get_current_worker_task
from celery.canvas import Signature

from celery_watermarks.errors import ConfigurationError, QueueSaturated
from celery_watermarks.outbox import inbox
from celery_watermarks.producer import context
from celery_watermarks.records import Admission
from celery_watermarks.worker import postponement
from celery_watermarks.worker.postponement import Checkpoint

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class ResumableFeed:
    """One call of `feed` in the body of such a task. A body's feeds are told apart by order."""

    def __init__(self, task: Task, skip: int) -> None:
        self._task = task
        self._skip = skip
        self._run = postponement.feeds_of(task)
        self._position = self._run.begun
        self._run.begun += 1
        if self._position == len(self._run.checkpoints):
            self._run.checkpoints.append(Checkpoint(skip, skip, ""))
        self._digest = ""

    @classmethod
    def in_this_task(cls, skip: int) -> ResumableFeed | None:
        task = get_current_worker_task()
        if not task or not postponement.postpones(task):
            return None
        return cls(task, skip) if context.current(task.app).admission is Admission.BODY else None

    def skip_sent(self, signatures: Iterator[Any]) -> int:
        """Reads past what earlier runs sent, and what the caller skips. Returns their count."""
        first, sent, digest = self._run.checkpoints[self._position]
        count = first
        for signature in islice(signatures, first, sent):
            self.digest_with(signature)
            count += 1
        if (count, self._digest) != (sent, digest):
            raise ConfigurationError(
                f"Task {self._task.name!r} was postponed when its feed had reached {sent:,} "
                "signatures, and now its iterable begins with different ones. Skipping them could "
                "lose work, so nothing more was sent. Yield the same signatures in the same order "
                "on every run: sort the query, and do not filter on what the fed tasks change."
            )
        for signature in islice(signatures, max(self._skip - sent, 0)):
            self.digest_with(signature)
            count += 1
        return max(count, self._skip)

    def digest_with(self, signature: Any) -> str:
        """The digest of all the signatures so far, of which this is the last."""
        text = self._digest + _describe(signature)
        self._digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
        return self._digest

    @contextmanager
    def storing(self, count: int, digest: str) -> Iterator[None]:
        """What the block stores will not be sent again, so it does not forbid a postponement."""
        sender = context.innermost()
        had_sent = bool(sender and sender.has_sent)
        yield
        if sender:
            sender.has_sent = had_sent
        checkpoints = self._run.checkpoints
        checkpoints[self._position] = Checkpoint(checkpoints[self._position].first, count, digest)
        self._run.note_progress()

    def may_postpone(self) -> bool:
        """Not once the body has sent anything else, which its next run would send again."""
        sender = context.innermost()
        while sender and not sender.has_sent:
            sender = sender._outer
        return sender is None

    def postpone(self, refusal: QueueSaturated) -> None:
        """Raises `Ignore`, unless the task has waited for too long, or has sent anything else."""
        if self.may_postpone():
            # A `once=True` task would otherwise count as done.
            postponement.postpone_if_allowed(
                self._task, refusal, lambda: inbox.note_retry(self._task)
            )


def _describe(value: Any) -> str:
    """Text that is the same in every process. Options are left out: ids and times differ."""
    if isinstance(value, Signature):
        return _describe((value.task, value.args, value.kwargs))
    if isinstance(value, Mapping):
        return f"{{{','.join(sorted(map(_describe, value.items())))}}}"
    if isinstance(value, Set):
        return f"{{{','.join(sorted(map(_describe, value)))}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_describe, value))}]"
    return repr(value) if isinstance(value, str | bytes) else _ADDRESS.sub("", repr(value))
