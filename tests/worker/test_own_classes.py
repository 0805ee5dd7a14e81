"""Our subclasses go in front of an app's own, and take nothing from them."""

from datetime import datetime

import pytest

from devtools.servers import HOST
from tests.support.burying import letters
from tests.support.waiting import wait_for
from tests.worker import own_classes

MODULE = own_classes.__name__


@pytest.mark.parametrize("pool", ["prefork", "solo"])
@pytest.mark.parametrize("install", [True, False])
def test_a_failure_is_buried_whatever_request_or_strategy(make_project, ledger, pool, install):
    project = make_project(install=install, tasks=[MODULE])
    sent = {project.app.tasks[name].delay().id for name in own_classes.TASKS}

    project.worker(pool=pool)
    project.wait_until_drained()

    found = {letter.task_id: (letter.reason, letter.detail) for letter in letters(project)}
    assert found == dict.fromkeys(sent, ("failed", "boom"))
    wait_for(lambda: sorted(ledger.names("seen")) == sorted(own_classes.TASKS))


def test_a_task_that_its_own_strategy_finds_expired_is_buried_and_can_be_replayed(
    make_project, ledger
):
    project = make_project(tasks=[MODULE])
    project.worker()

    late = project.app.tasks["own strategy"].apply_async(expires=datetime(2020, 1, 1))
    project.wait_until_drained()

    found = [(letter.task_id, letter.reason) for letter in letters(project)]
    assert found == [(late.id, "expired")]
    assert project.watermarks("dead", "replay", "--all", "--yes").exit_code == 0
    wait_for(lambda: ledger.names("seen") == ["own strategy"])


def test_an_app_keeps_its_consumer_and_its_pool(make_project, ledger):
    project = make_project(
        install=False,
        tasks=[MODULE],
        worker_consumer=f"{MODULE}:OwnConsumer",
        worker_pool=f"{MODULE}:OwnPool",
    )
    project.fail.delay()

    worker = project.start_celery("worker", "--without-mingle", "--without-gossip")
    project.wait_until_drained()

    assert [letter.reason for letter in letters(project)] == ["failed"], worker.log()
    assert sorted(ledger.names("own")) == ["consumer", "pool"]


def test_a_worker_that_loads_the_transport_late_is_adopted(make_project, server, ledger):
    """With a plus in the URL, a gevent worker has sent `worker_init` before Kombu loads us."""
    url = f"watermarks+redis://{HOST}:{server.port}/0"
    project = make_project(install=False, broker_url=url, options={"lease_seconds": 1})
    failed, held = project.fail.delay(), project.hold.delay()
    worker = project.worker(pool="gevent")
    wait_for(lambda: ledger.count("started") and letters(project))

    worker.kill()
    project.worker()
    project.wait_until_drained()

    reasons = {letter.task_id: letter.reason for letter in letters(project)}
    assert reasons == {failed.id: "failed", held.id: "interrupted"}
