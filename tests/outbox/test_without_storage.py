"""Without the Django app, what needs it fails clearly and the rest is Celery's."""

import asyncio
import subprocess
import sys

import pytest
from celery import chain, group

from celery_watermarks import ConfigurationError, WatermarkTask
from devtools.servers import HOST


@pytest.mark.parametrize("scheme", ["watermarks", "redis"])
def test_what_needs_an_outbox_says_so_and_sends_nothing(make_project, server, client, scheme):
    app = make_project(broker_url=f"{scheme}://{HOST}:{server.port}/0").app

    @app.task(base=WatermarkTask, once=True, shared=False)
    def task():
        raise AssertionError("The body ran without an inbox.")

    for call in (
        lambda: task.apply_async(outbox=True),
        lambda: task.apply_async(on_saturated="spill"),
        lambda: app.send_task("by name", outbox=True),
        lambda: chain(task.si(), task.si()).apply_async(outbox=True),
        lambda: group(task.si(), task.si()).apply_async(outbox=True),
        lambda: asyncio.run(task.adelay_on_commit()),
        lambda: task.apply(throw=True),
    ):
        with pytest.raises(ConfigurationError, match="INSTALLED_APPS"):
            call()
    assert not client.keys("celery") + client.keys("*messages")


SCRIPT = """
import sys
from celery import Celery
from django.conf import settings
from django.db import transaction
from celery_watermarks import WatermarkTask, queue_status

sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(DATABASES={"default": sqlite})
app = Celery(broker=sys.argv[1])

@app.task(base=WatermarkTask)
def task(number): ...

for roll_back in (True, False):
    with transaction.atomic():
        print(task.delay_on_commit(1), queue_status(app, "celery").depth)
        transaction.set_rollback(roll_back)
print(queue_status(app, "celery").depth)
"""


def test_delay_on_commit_is_celerys(broker_url):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, broker_url], capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["None 0", "None 0", "1"], done.stderr
