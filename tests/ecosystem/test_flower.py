import json
import re
import subprocess
import sys
from contextlib import suppress
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import pytest

from devtools.servers import HOST, free_port
from tests.support.waiting import wait_for


@pytest.fixture
def start_flower(monkeypatch):
    """Returns a function that gets one of its pages."""
    monkeypatch.setenv("FLOWER_UNAUTHENTICATED_API", "true")

    def start(project, *celery):
        port = free_port()
        options = ("flower", f"--address={HOST}", f"--port={port}")
        flower = project.start(*celery, *options) if celery else project.start_celery(*options)

        def get(path):
            with (
                suppress(ConnectionError),
                build_opener(ProxyHandler({})).open(f"http://{HOST}:{port}{path}") as page,
            ):
                return page.read().decode()

        def is_up():
            with suppress(URLError):
                return get("/healthcheck")

        wait_for(is_up, describe=flower.log)
        return get

    return start


def test_its_workers_tasks_and_broker_pages(make_project, start_flower, ledger):
    settings = {"worker_send_task_events": True, "worker_prefetch_multiplier": 1}
    project = make_project(options={"global_keyprefix": "shop:"}, **settings)
    get = start_flower(project)
    worker = project.worker(pool="threads", concurrency=1, mingle=True)
    wait_for(lambda: worker.name in get("/workers?json=1"))
    added = project.add.delay(1, 2)
    wait_for(lambda: json.loads(get("/api/tasks")).get(added.id, {}).get("state") == "SUCCESS")
    project.hold.delay()
    wait_for(lambda: ledger.count("started"))
    project.noop.apply_async(countdown=3600)
    project.noop.apply_async(priority=9)
    project.noop.delay()

    assert added.id in get(
        "/tasks/datatable?draw=1&start=0&length=9&search[value]=&order[0][column]=0&columns[0][data]=name&order[0][dir]=asc"
    )
    assert "SUCCESS" in get(f"/task/{added.id}")
    wait_for(lambda: worker.name in get("/api/workers?refresh=1"))
    assert "watermarks" in get(f"/worker/{worker.name}")
    row = get("/broker").partition('<tr id="celery">')[2].partition("</tr>")[0]
    assert re.findall(r">(\d+)<", row) == ["4", "1", "2", "1"]  # depth, leased, ready, consumers


@pytest.mark.parametrize("scheme", ["watermarks", "redis"])
def test_it_needs_only_the_url(make_project, start_flower, server, client, scheme):
    client.config_set("requirepass", "s3cret/")
    url = f"{scheme}://:s3cret%2F@{HOST}:{server.port}/3"
    project = make_project(broker_url=url)
    project.noop.delay()

    get = start_flower(project, "-m", "celery", f"--broker={url}")

    (queue,) = json.loads(get("/api/queues/length"))["active_queues"]
    assert (queue["name"], queue["messages"]) == ("celery", 1)
    assert "s3cret" not in get("/broker")


def test_other_processes_do_not_import_it(broker_url):
    source = f"import sys, celery; celery.Celery(broker={broker_url!r}).send_task('any')\n"
    source += "assert 'flower' not in sys.modules"
    subprocess.run([sys.executable, "-c", source], check=True)
