"""Writes down what a task and the signals' handlers are shown, on either of a worker's paths."""

import json
import logging

from celery import signals
from celery.app import trace
from celery.worker import state
from celery.worker.request import Request
from kombu.utils.json import register_type

from celery_watermarks.worker.lean_request import LeanRequest

_PROPERTIES = [name for name, value in vars(Request).items() if isinstance(value, property)]
_FIELDS = ("id", "name", "time_limits", "acknowledged", "chord", "errbacks", "group")
# These are objects of one process.
_UNCOMPARED = {"app", "eventer", "message", "on_ack", "on_reject", "task"}


class CelerysRequest(Request):
    """It changes nothing, but a task that has it is left to Celery's strategy."""


class TasksDone:
    """Arrives as how many tasks were done when it was decoded."""


def register(app, ledger):
    def count_done(_):
        done = ledger.count("done")
        ledger.write("decoded")
        return done

    register_type(TasksDone, "tasks done", lambda _: None, count_done)

    def write(kind, task_id, seen):
        ledger.write("seen", [kind, task_id, json.loads(json.dumps(seen, default=repr))])

    def on_received(request, **_):
        names = {*_PROPERTIES, *_FIELDS} - _UNCOMPARED
        write("received", request.id, {name: getattr(request, name) for name in names})
        ledger.write("lean", isinstance(request, LeanRequest))
        # On Celery's path, a task never sees such a change.
        request.kwargs["items"].append("from the handler")

    def on_prerun(task_id, args, kwargs, **_):
        write("prerun", task_id, [args, kwargs])

    def on_failure(task_id, exception, args, kwargs, **_):
        write("failure", task_id, [exception, args, kwargs])

    class Log(logging.Handler):
        def emit(self, record):
            if record.msg is trace.LOG_RECEIVED:
                write("log", record.data["id"], [record.name, record.getMessage(), record.data])

    @signals.worker_ready.connect(weak=False)
    def on_ready(sender, **_):
        if sender.app is app:
            logging.getLogger("celery.worker.strategy").addHandler(Log())

    @app.task(name="observe", shared=False, bind=True)
    def observe(self, *args, items, fails=False, gate=None):
        write("task", self.request.id, [args, items, vars(self.request)])
        if request := state.requests.get(self.request.id):
            ledger.write("lean", isinstance(request, LeanRequest))
        items.append("from the task")
        if gate:
            ledger.write("started")
            ledger.wait_at_gate(gate)
        if fails:
            raise ValueError("boom")

    @app.task(name="connect", shared=False)
    def connect():
        """In a pool without children, this connects them in the worker's main process."""
        signals.task_received.connect(on_received, sender=None, weak=False)
        signals.task_prerun.connect(on_prerun, sender=observe, weak=False)
        signals.task_failure.connect(on_failure, sender=observe, weak=False)

    if app.conf.get("takes_celerys_path"):
        observe.Request = CelerysRequest
    if app.conf.get("has_handlers"):
        signals.worker_init.connect(lambda **_: connect.run(), weak=False)
