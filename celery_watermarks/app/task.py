"""The task base class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from celery import Celery, Task, uuid
from celery.exceptions import Ignore, Retry

from celery_watermarks import apps, values
from celery_watermarks.compat import async_methods, patches
from celery_watermarks.errors import ConfigurationError, QueueSaturated
from celery_watermarks.outbox import inbox, scopes, storage
from celery_watermarks.producer import (
    approximate_marks,
    backing_off,
    context,
    flow_options,
    neighbours,
    outbox_batch,
    sends,
    tenants,
)
from celery_watermarks.producer.keys import By
from celery_watermarks.producer.throttles import Throttle
from celery_watermarks.transport import sending

patches.apply()


class _Tenant:
    """Unlike a property, it lets a task that keeps a `tenant` of its own assign to it."""

    def __get__(self, task: Task | None, _: object = None) -> str | None:
        return None if task is None else tenants.current_tenant()


class WatermarkTask(Task, apps.HasTaskOptions):  # type: ignore[misc]
    """`control`, `on_saturated`, `saturation_timeout` and `using` may also be given to one call."""

    control: bool = False
    """Always admitted, and claimed before the backlog."""

    on_saturated: str = "raise"
    """What a refusal becomes: `"raise"`, `"wait"` or `"spill"`."""

    saturation_timeout: float | timedelta = sending.DEFAULT_SATURATION_TIMEOUT
    """How many seconds `"wait"` waits before it raises."""

    postpone: bool = False
    """Run again later if the first send of this task's body is refused."""

    postpone_max_age: float | timedelta = 3600
    """How many seconds after its first postponement the task fails instead."""

    dead_letter: bool = True
    """False: its failures and expiries are acknowledged instead of buried."""

    once: Any = False
    """Run the body in a transaction with an inbox entry, so that its writes happen once."""

    using: str | None = None
    """The database of this task's outbox rows and inbox entries."""

    tenant_by: By | None = None
    """The arguments that name its tenant, which gets a fair share of the queue and the workers."""

    ordered_by: By | None = None
    """Tasks that agree in these arguments run one at a time, in the order sent."""

    unique_by: By | None = None
    """A send that agrees in these arguments with one that still waits is merged into it."""

    debounce: float | timedelta | None = None
    """How many seconds after the last merged send the task may start."""

    throttles: Sequence[Throttle] = ()
    """Limits on its starts, for all workers together."""

    tenant = _Tenant()
    """The tenant of the run that is under way, or None."""

    has_inbox = False

    def __init__(self) -> None:
        super().__init__()
        # With celery-once's base class too, a dict is that package's option of the same name.
        declared = (vars(base).get("once") for base in type(self).__mro__[1:])
        theirs = next((once for once in declared if isinstance(once, Mapping)), None)
        if theirs is None or not isinstance(self.once, Mapping):
            self.has_inbox = values.flag(f"once of task {self.name!r}", self.once)
            self.once = self.once if theirs is None else theirs
        # Before Celery adds `autoretry_for`, so that a failure is rolled back and then retried.
        if self.has_inbox:
            self.run: Any = inbox.guarded(self, self.run)

    @classmethod
    def bind(cls, app: Celery) -> Celery:
        where = f"of task {cls.name!r}"
        cls.control = values.flag(f"control {where}", cls.control)
        cls.postpone = values.flag(f"postpone {where}", cls.postpone)
        cls.dead_letter = values.flag(f"dead_letter {where}", cls.dead_letter)
        values.choice(f"on_saturated {where}", cls.on_saturated, sending.SATURATION_POLICIES)
        values.seconds(f"saturation_timeout {where}", cls.saturation_timeout)
        values.seconds(f"postpone_max_age {where}", cls.postpone_max_age)
        super().bind(app)
        # After Celery has applied `task_annotations`, which may give these options too.
        flow_options.read(cls)
        return app

    def _get_exec_options(self) -> dict[str, Any]:
        """Celery merges these into each call's options, and passes on those it does not know."""
        options: dict[str, Any] = super()._get_exec_options()
        if self.control:
            options = {**options, "control": True}
        if self.on_saturated != "raise":
            options = {**options, "on_saturated": self.on_saturated}
        if self.saturation_timeout != sending.DEFAULT_SATURATION_TIMEOUT:
            timeout = values.seconds("saturation_timeout", self.saturation_timeout)
            options = {**options, "saturation_timeout": timeout}
        return options

    def apply_async(self, args: Any = None, kwargs: Any = None, *rest: Any, **options: Any) -> Any:
        app = self._get_app()
        send = partial(super().apply_async, args, kwargs)
        if app.conf.task_always_eager:
            return self._apply_eagerly(send, rest, options)
        if sends.Outlet.of(app).is_ours:
            return send(*rest, **options)
        wanted, using = sends.take_outbox_options(options)
        self._leave_key_to_inbox(options)
        spilled = False
        batch = context.current(app).batch
        if not wanted and not (batch and batch.is_for_outbox):
            merged = {**self._get_exec_options(), **options}
            try:
                queue = apps.queue_for(app, self.name, args, kwargs, options)
                approximate_marks.admit(app, queue, merged)
            except QueueSaturated:
                if not (spilled := merged.get("on_saturated") == "spill"):
                    if unlock := neighbours.lock_taken_for(self):
                        unlock()
                    raise
        # Another broker stores every option, and cannot serialize a timedelta.
        if "saturation_timeout" in options:
            options["saturation_timeout"] = None
        if not (wanted or spilled):
            return send(*rest, **options)
        with outbox_batch.writing(app, using or self.using, spilled=spilled):
            return send(*rest, **options)

    async def adelay(self, /, *args: Any, **kwargs: Any) -> Any:
        """As `delay`, without blocking the event loop."""
        return await self.aapply_async(args, kwargs)

    async def aapply_async(self, *args: Any, **options: Any) -> Any:
        """As `apply_async`, without blocking the event loop."""
        return await async_methods.sends().send_task(self, args, options)

    def delay_on_commit(self, /, *args: Any, **kwargs: Any) -> str | None:
        """Write the task to the outbox in the caller's transaction, and return its id."""
        return self.apply_async_on_commit(args, kwargs)

    def apply_async_on_commit(self, *args: Any, **options: Any) -> str | None:
        """Without the Django app this is Celery's own method, which returns nothing."""
        if storage.is_present():
            return str(self.apply_async(*args, **{**options, "outbox": True}).id)
        try:
            from celery.contrib.django.task import DjangoTask
        except ImportError:
            raise ConfigurationError(
                "delay_on_commit needs Django. Install celery-watermarks[django], or use delay()."
            ) from None
        DjangoTask.apply_async_on_commit(self, *args, **options)
        return None

    async def adelay_on_commit(self, /, *args: Any, **kwargs: Any) -> str | None:
        return await self.aapply_async_on_commit(args, kwargs)

    async def aapply_async_on_commit(self, *args: Any, **options: Any) -> str | None:
        write = partial(self.apply_async_on_commit, *args, **options)
        return await storage.needed_for("adelay_on_commit").outside_event_loop(write)

    def retry(self, *args: Any, **options: Any) -> Any:
        try:
            retry = super().retry(*args, **options)
        except Retry:
            inbox.note_retry(self)
            raise
        inbox.note_retry(self)
        return retry

    def close_throttle(self, name: str | Throttle, seconds: float | timedelta) -> None:
        """Start no task under this throttle, for this run's key, for so many seconds."""
        backing_off.close_throttle(self, name, seconds)

    def on_replace(self, sig: Any) -> Any:
        if self.request.is_eager or not inbox.is_running(self):
            return super().on_replace(sig)
        # The replacement must exist if and only if this task's writes do.
        with outbox_batch.writing(self._get_app(), self.using) as batch:
            sig.delay()
        # To keep its place in its key's line, it must reach the queue before this task's ack.
        own = [row for row in batch.rows if row.task_id == str(self.request.id)]
        if ordered := [row for row in own if row.flow and row.flow.ordering_key]:
            storage.needed_for("once=True").deliver_on_commit(self._get_app(), ordered, self.using)
        raise Ignore("Replaced by new task")

    def _apply_eagerly(
        self, send: partial[Any], rest: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        wanted, using = sends.take_outbox_options(options)
        if not wanted:
            return send(*rest, **options)
        given_id, *rest_after_id = rest or (options.pop("task_id", None),)
        task_id = given_id or uuid()
        action = tenants.for_later(self.app, partial(send, task_id, *rest_after_id, **options))
        storage.needed_for("outbox=True").on_commit(action, using or self.using)
        return self.AsyncResult(task_id)

    def _leave_key_to_inbox(self, options: dict[str, Any]) -> None:
        if options.get("idempotency_key") is None:
            return
        if not self.has_inbox:
            raise ConfigurationError(
                "idempotency_key needs a watermarks:// broker, and this one would store every "
                "duplicate. Change the broker URL, give the task once=True, or remove the key."
            )
        scopes.scope_key(options)
        inbox.carry_key(options)
        del options["idempotency_key"]
