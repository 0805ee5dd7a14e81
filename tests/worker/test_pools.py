import pytest

from tests.support.project import POOLS
from tests.support.waiting import PATIENCE


def commands_run(client):
    return client.info("stats")["total_commands_processed"]


@pytest.mark.parametrize("pool", POOLS)
def test_a_backlog_runs_once_and_an_idle_worker_is_woken(make_project, ledger, pool):
    project = make_project({"*": {"soft": 100, "hard": 500}})
    for number in range(300):
        project.note.delay(number)

    worker = project.worker(pool=pool)
    project.wait_until_drained()

    assert sorted(ledger.names("done")) == list(range(300))
    assert project.add.delay(1, 2).get(PATIENCE) == 3
    assert worker.stop() == 0
    assert project.status().depth == 0
    assert "Traceback" not in worker.log()
