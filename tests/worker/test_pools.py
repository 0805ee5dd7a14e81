import time
from datetime import datetime
from pathlib import Path
from uuid import UUID

import celery
import pytest
from celery import group

from tests.support.project import POOLS
from tests.support.tiers import long, usually
from tests.support.waiting import PATIENCE, wait_for


def processor_ticks(pid):
    """In hundredths of a second. Zero where there is no /proc to ask."""
    stat = Path(f"/proc/{pid}/stat")
    return sum(map(int, stat.read_text().rpartition(")")[2].split()[11:13])) if stat.exists() else 0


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


@pytest.mark.parametrize("pool", usually("prefork", "solo", of=POOLS))
def test_a_task_gets_the_arguments_that_were_sent(make_project, pool):
    project = make_project(accept_content=["json", "pickle"])
    values = [[1, 0.5, None, "é"], {"at": datetime(2026, 1, 2), "id": UUID(int=1), "raw": b"\xff"}]
    ways = [{}, {"compression": "gzip"}, {"serializer": "pickle"}]
    sent = [(project.echo.apply_async([value], **way), value) for value in values for way in ways]

    project.worker(pool=pool)

    assert [result.get(PATIENCE) for result, _ in sent] == [value for _, value in sent]


@pytest.mark.parametrize("pool", usually("prefork", "solo", "gevent", of=POOLS))
def test_an_idle_worker_does_not_spin(make_project, client, pool):
    worker = make_project(task_queues=[{"name": f"q{n}"} for n in range(100)]).worker(pool=pool)

    def cost_of_a_second():
        commands, ticks = commands_run(client), processor_ticks(worker.pid)
        time.sleep(1)
        return commands_run(client) - commands, processor_ticks(worker.pid) - ticks

    wait_for(lambda: all(spent < 5 for spent in cost_of_a_second()), seconds=10)


@pytest.mark.parametrize("pool", usually("prefork", "solo", "threads", of=POOLS))
def test_disabling_prefetch_takes_one_task_for_each_slot(make_project, ledger, pool):
    if pool == "gevent" and celery.VERSION < (5, 7):
        pytest.skip("Celery 5.6 counts no slots in an idle gevent pool, on any broker")
    project = make_project(worker_disable_prefetch=True)
    for number in range(10):
        project.hold.delay(number)
    slots = 1 if pool == "solo" else 2

    project.worker(pool=pool)

    wait_for(lambda: ledger.count("started") == slots)
    assert project.status().leased == slots
    ledger.open_gate()
    project.wait_until_drained()


@pytest.mark.parametrize(("pool", "slots"), [("prefork", 2), ("solo", 1), ("threads", 2)])
def test_no_worker_idles_while_another_hoards_a_burst(make_project, ledger, pool, slots):
    project = make_project()
    project.worker(pool=pool), project.worker(pool=pool)

    group(project.hold.s(number) for number in range(2 * slots)).delay()

    wait_for(lambda: ledger.count("started") == 2 * slots)


@pytest.mark.parametrize("short", [2000, long(2001), long(2002)])
def test_a_solo_worker_gives_back_what_waits_behind_a_long_task(make_project, ledger, short):
    project = make_project(task_ignore_result=True)
    group([project.noop.s()] * short + [project.hold.s(number) for number in range(8)]).delay()

    project.worker()

    wait_for(lambda: ledger.count("started") and project.status().leased == 1)
    ledger.open_gate()
    project.wait_until_drained()
    assert sorted(ledger.names("done")) == list(range(8))


@pytest.mark.parametrize(("pool", "limit"), [("prefork", 8), ("solo", 4), long(("threads", 8))])
@pytest.mark.parametrize("count", [1_000, long(3_000)])
def test_short_tasks_stay_within_the_prefetch_limit(patient, make_project, pool, limit, count):
    project = make_project(task_ignore_result=True)
    group([project.noop.s()] * count).delay()
    project.worker(pool=pool, wait=False)
    leased = []

    def drained():
        statuses = [project.status() for _ in range(20)]
        leased.extend(status.leased for status in statuses)
        return not statuses[-1].depth

    wait_for(drained)
    assert 0 < max(leased) <= limit
