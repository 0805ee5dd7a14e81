import threading
from contextlib import ExitStack

import pytest

from celery_watermarks.mailboxes import Client, Mailbox
from tests.support.waiting import PATIENCE


@pytest.fixture
def make_service(make_project):
    """A project with the handlers of `service.py`. `project.mailbox` is theirs."""

    def make(watermarks=None, **settings):
        project = make_project(watermarks, tasks=["tests.mailboxes.service"], **settings)
        project.mailbox = Mailbox(project.app, "orders")
        return project

    return make


@pytest.fixture
def make_client(make_project):
    with ExitStack() as stack:
        yield lambda project, **options: stack.enter_context(
            Client(project.app, "orders", **{"timeout": PATIENCE, **options})
        )


@pytest.fixture
def dispatch_in_thread(make_project):
    stop, threads = threading.Event(), []

    def start(ingress):
        threads.append(threading.Thread(target=ingress.run, args=(stop,)))
        threads[-1].start()

    yield start
    stop.set()
    for thread in threads:
        thread.join()
