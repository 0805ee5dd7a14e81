"""The base class of the Celery task that stands for a Django task."""

from __future__ import annotations

import sys
from inspect import iscoroutinefunction
from typing import Any

from celery import states
from celery.exceptions import Reject
from django.tasks import DEFAULT_TASK_QUEUE_NAME, Task, TaskContext

from celery_watermarks import QueueSaturated, WatermarkTask
from celery_watermarks.transport.flow_headers import PRIORITY
from django_celery_watermarks.tasks import coroutines, json_values
from django_celery_watermarks.tasks.attempts import Attempt
from django_celery_watermarks.tasks.calls import Call

_ATTEMPT = "_django_attempt"


class Runner(WatermarkTask):
    """Celery's hooks are outside `once`'s transaction, so a rollback leaves the records alone."""

    declared: Task[..., Any]

    def call_function(self, args: Any, kwargs: Any) -> Any:
        attempt = self._attempt() or self._new_attempt(self.request.id or "", args, kwargs)
        result, function = attempt.result(), self.declared.func
        context = [TaskContext(task_result=result)] if self.declared.takes_context else []
        if iscoroutinefunction(function):
            value = coroutines.run(self, lambda: function(*context, *result.args, **result.kwargs))
        else:
            value = function(*context, *result.args, **result.kwargs)
        return json_values.escaped(json_values.plain(value))

    def _get_exec_options(self) -> dict[str, Any]:
        """What `@task` says, for a send that does not come from `enqueue`, such as beat's."""
        options = dict(super()._get_exec_options())
        if self.declared.queue_name != DEFAULT_TASK_QUEUE_NAME:
            options["queue"] = self.declared.queue_name
        if self.declared.priority:
            options["headers"] = {PRIORITY: int(self.declared.priority)}
        return options

    def before_start(self, task_id: str, args: Any, kwargs: Any) -> None:
        super().before_start(task_id, args, kwargs)
        attempt = self._new_attempt(task_id, args, kwargs)
        setattr(self.request, _ATTEMPT, attempt)
        attempt.start(self.request)

    def retry(self, *args: Any, **options: Any) -> Any:
        # Before the message is sent, or the next attempt could start without this error.
        if attempt := self._attempt():
            attempt.wait_again(options.get("exc"))
        return super().retry(*args, **options)

    def on_success(self, retval: Any, task_id: str, args: Any, kwargs: Any) -> None:
        if attempt := self._attempt():
            attempt.succeed(json_values.unescaped(retval))
        super().on_success(retval, task_id, args, kwargs)

    def on_failure(self, exc: Exception, task_id: str, args: Any, kwargs: Any, einfo: Any) -> None:
        """After a hard time limit Celery 5.7 calls it in the main process, with no request."""
        if attempt := self._attempt():
            # For an error that does not pickle, `exc` is a wrapper or one of its base classes.
            raised = sys.exc_info()[1]
            attempt.fail(raised if raised and isinstance(raised, einfo.type) else exc)
        elif attempt := Attempt.recorded(self, task_id):
            attempt.fail(exc)
        super().on_failure(exc, task_id, args, kwargs, einfo)

    def _attempt(self) -> Attempt | None:
        attempt: Attempt | None = self.request.get(_ATTEMPT)
        return attempt

    def _new_attempt(self, task_id: str, args: Any, kwargs: Any) -> Attempt:
        call = Call.received(self.declared, self.request.headers or {}, args, kwargs)
        return Attempt(self, str(task_id), call)


def after_any_task(task: Any, state: str | None, retval: Any, **_: Any) -> None:
    """Receives `task_postrun`, since Celery calls no hook of a task after `Ignore` or `Reject`."""
    if state not in (states.IGNORED, states.REJECTED) or not isinstance(task, Runner):
        return
    if attempt := task._attempt():
        if isinstance(retval, Reject):
            # Without `requeue` it is buried, which fails its result.
            if retval.requeue:
                attempt.wait_again()
        elif isinstance(retval.__cause__, QueueSaturated):
            attempt.wait_again()
        else:
            attempt.end_without_result()
