"""What a test uses in place of Redis and the workers."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import get_args

from celery import Celery, current_app

from celery_watermarks import apps, values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.outbox import storage
from celery_watermarks.producer import keys
from celery_watermarks.testing import diverting
from celery_watermarks.testing.messages import SentTask, sent_task
from celery_watermarks.testing.running import run_task
from celery_watermarks.testing.store import FakeStore, Mark
from celery_watermarks.testing.turns import Turns
from celery_watermarks.transport.naming import check_queue_name


class FakeBroker:
    """Inside `with FakeBroker(app) as broker`, the app's sends and results stay in memory."""

    def __init__(self, app: Celery | None = None) -> None:
        app = current_app if app is None else app
        if not isinstance(app, Celery):
            values.refuse("FakeBroker's argument", app, "a Celery app")
        self._app = app._get_current_object() if app is current_app else app
        self._store = FakeStore(partial(apps.configured_limits, self._app))
        self._turns = Turns(partial(apps.configured_limits, self._app))
        self._stack: ExitStack | None = None

    def __enter__(self) -> FakeBroker:
        if self._stack:
            raise ConfigurationError("This FakeBroker is in use already. Make another.")
        stack = ExitStack()
        stack.enter_context(diverting.diverted(self._app, self._store))
        self._stack = stack
        return self

    def __exit__(self, *_: object) -> None:
        stack, self._stack = self._stack, None
        if stack:
            stack.close()

    def fill(self, queue: str | None = None, *, to: Mark = "hard", tenant: object = None) -> None:
        """Make a queue, or the default one, act as if it were at this mark.

        With `tenant`, it acts as if that tenant held its whole share, and others still find room.
        """
        values.choice("fill's `to`", to, get_args(Mark))
        if tenant is None:
            self._store.filled[self._queue(queue)] = to
        elif to == "hard":
            self._store.filled_shares.add((self._queue(queue), keys.text_of("tenant", tenant)))
        else:
            raise ConfigurationError("A tenant has only one share to fill. Remove `to`.")
        diverting.forget_readings(self._app)

    def make_room(self, queue: str | None = None) -> None:
        """Undo `fill`, for the queue and for all its tenants."""
        name, shares = self._queue(queue), self._store.filled_shares
        self._store.filled.pop(name, None)
        shares -= {share for share in shares if share[0] == name}
        diverting.forget_readings(self._app)

    @property
    def sent(self) -> list[SentTask]:
        """Every task that the broker has accepted, in order, whether or not it has run."""
        return [sent_task(message) for message in self._store.accepted if message.task_id]

    @property
    def closed_throttles(self) -> list[tuple[str, str | None, float]]:
        """The name, the key and the seconds of each `close_throttle` that a task has called."""
        return list(self._store.closed_throttles)

    def outbox(self, using: str | None = None) -> list[SentTask]:
        """The outbox's pending rows, as this transaction sees them."""
        rows = storage.needed_for("FakeBroker.outbox").pending(using)
        return [sent_task(outgoing) for outgoing in rows]

    def drain_outbox(self, using: str | None = None) -> int:
        """Relay the pending rows to this broker, as if they had been committed. Counts them."""
        self._check_in_use()
        return storage.needed_for("FakeBroker.drain_outbox").drain(self._app, using)

    def run(self, *, throw: bool = True, limit: int = 1_000) -> list[SentTask]:
        """Run the waiting tasks, and those that they send, without waiting for ETAs.

        Returns those that ran. With `throw`, a task's failure is raised, and the rest keep waiting.
        """
        self._check_in_use()
        waiting, ran = self._store.waiting_messages, list[SentTask]()
        while tasks := [message for message in waiting if message.task_id]:
            message = self._turns.next_of(tasks)
            if len(ran) >= limit:
                raise AssertionError(
                    f"{limit:,} tasks have run and more are waiting, such as "
                    f"{sent_task(message).task}. If that is no endless loop, raise `limit`."
                )
            waiting.remove(message)
            self._turns.take(message)
            ran.append(sent_task(message))
            if (failure := run_task(self._app, message)) and throw:
                raise failure
        return ran

    def _queue(self, name: str | None) -> str:
        self._check_in_use()
        queue: str = self._app.conf.task_default_queue if name is None else name
        check_queue_name(queue)
        return queue

    def _check_in_use(self) -> None:
        if not self._stack:
            raise ConfigurationError(
                "This FakeBroker is not in use. Write `with FakeBroker(app) as broker:`."
            )
