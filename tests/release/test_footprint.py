"""What the package does to a process that merely has it installed."""

import subprocess
import sys

import pytest

from tests.support.tiers import long
from tests.support.waiting import PATIENCE

OURS = "sorted(name for name in sys.modules if name.startswith('celery_watermarks'))"


def run(program):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def output_of(program):
    ran = run(program)
    return ran.stdout.strip() or ran.stderr


def test_another_project_loads_only_the_scheme():
    program = f"""
import sys, celery
app = celery.Celery(broker="memory://")
app.send_task("anything")
print({OURS}, hasattr(celery.Celery.send_task, "__wrapped__"))
"""

    assert output_of(program) == "['celery_watermarks', 'celery_watermarks.scheme'] False"


def test_a_producer_does_not_load_the_worker(broker_url):
    program = f"""
import sys, celery
celery.Celery(broker={broker_url!r}).send_task("anything")
print("celery.worker.request" in sys.modules)
"""

    assert output_of(program) == "False"


def test_another_app_s_worker_is_left_as_celery_made_it():
    program = """
import logging, celery, celery_watermarks
from celery.worker.consumer import Consumer
from celery.concurrency.solo import TaskPool
from celery_watermarks.producer import context

def footprint(app):
    worker = app.Worker(pool_cls="solo", quiet=True, redirect_stdouts=False)
    return [
        type(worker.consumer) is not Consumer,
        type(worker.pool) is not TaskPool,
        "_process_task" in vars(worker),
        bool(app.steps["worker"]),
        bool(logging.getLogger("celery.worker.request").filters),
        bool(celery.signals.task_failure.receivers),
        app in context.worker_apps,
    ]

ours = celery.Celery(broker="watermarks://")
celery_watermarks.install(ours)
print(any(footprint(celery.Celery(broker="memory://"))), all(footprint(ours)))
"""

    assert output_of(program) == "False True"


def test_the_celery_command_loads_no_more_than_our_group():
    loaded = output_of(f"import sys, celery.bin.celery; print({OURS})")

    assert "celery_watermarks.cli" in loaded
    assert not any(heavy in loaded for heavy in ("patches", "store", "transport"))
    assert output_of("import sys, celery.bin.celery; print('rich' in sys.modules)") == "False"


def test_the_core_needs_neither_extra():
    program = """
import sys
sys.modules.update({"django": None, "google.protobuf": None})
from celery_watermarks import *
import celery_watermarks.app.transport, celery_watermarks.metrics
print("imported")
"""

    assert output_of(program) == "imported"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        long(("del celery.canvas._chord.run", "_chord.run")),
        ("celery.Celery.send_task = lambda self, name: None", "Celery.send_task"),
        ("del celery.worker.request.Request._announce_revoked", "Request._announce_revoked"),
        long(("del celery.worker.consumer.Consumer.on_close", "Consumer.on_close")),
        ("del celery.worker.control._revoke", "control._revoke"),
    ],
)
def test_a_celery_that_has_moved_something_fails_at_start(change, named, broker_url):
    program = f"""
import celery.canvas, celery.worker.consumer, celery.worker.control, celery.worker.request
{change}
from celery.bin.celery import celery
celery(["--broker", {broker_url!r}, "worker", "-Psolo", "--without-mingle"])
"""

    ran = run(program)

    assert ran.returncode != 0
    assert f"{named} has changed. Upgrade celery-watermarks" in ran.stdout + ran.stderr
