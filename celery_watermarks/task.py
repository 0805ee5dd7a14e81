"""The task base class."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from celery import Celery, Task

from celery_watermarks import approximation, apps, patches, values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.transport import sending

patches.apply()


class WatermarkTask(Task):  # type: ignore[misc]
    """`control`, `on_saturated` and `saturation_timeout` may also be given to one call."""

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

    @classmethod
    def bind(cls, app: Celery) -> Celery:
        where = f"of task {cls.name!r}"
        cls.control = values.flag(f"control {where}", cls.control)
        cls.postpone = values.flag(f"postpone {where}", cls.postpone)
        values.choice(f"on_saturated {where}", cls.on_saturated, sending.SATURATION_POLICIES)
        values.seconds(f"saturation_timeout {where}", cls.saturation_timeout)
        values.seconds(f"postpone_max_age {where}", cls.postpone_max_age)
        return super().bind(app)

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
        if not apps.uses_watermarks(app) and not app.conf.task_always_eager:
            self._admit_on_another_broker(app, args, kwargs, options)
        return super().apply_async(args, kwargs, *rest, **options)

    def _admit_on_another_broker(
        self, app: Celery, args: Any, kwargs: Any, options: dict[str, Any]
    ) -> None:
        if options.get("idempotency_key") is not None:
            raise ConfigurationError(
                "idempotency_key needs a watermarks:// broker, and this one would store every "
                "duplicate. Change the broker URL, or remove the key."
            )
        queue = apps.queue_for(app, self.name, args, kwargs, options)
        approximation.admit(app, queue, {**self._get_exec_options(), **options})
        # Another broker stores every option, and cannot serialize a timedelta.
        if "saturation_timeout" in options:
            options["saturation_timeout"] = None
