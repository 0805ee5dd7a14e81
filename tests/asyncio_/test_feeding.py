import asyncio
import threading

import pytest

from celery_watermarks import ConfigurationError, QueueSaturated, afeed
from celery_watermarks.aio import lines, threads
from celery_watermarks.testing import FakeBroker
from tests.asyncio_.helpers import on_a_loop, outcomes, until
from tests.support.waiting import PATIENCE


async def asynchronously(items):
    for item in items:
        yield item


KINDS = pytest.mark.parametrize("kind", [iter, asynchronously])


@KINDS
@on_a_loop
async def test_it_stays_below_the_soft_mark_and_resumes(make_project, kind):
    project, counts = make_project({"*": {"soft": 10, "hard": 20}}), []
    rows = [project.noop.s(n) for n in range(15)]

    with pytest.raises(QueueSaturated) as refused:
        await afeed(kind(rows), progress=counts.append, timeout=0.05)

    assert refused.value.reason == "soft"
    assert 0 < counts[-1] == project.status().depth <= 10
    project.app.control.purge()
    assert await afeed(kind(rows), skip=counts[-1]) == 15
    assert project.status().depth == 15 - counts[-1]


@KINDS
@pytest.mark.parametrize("ending", ["error", "no signature"])
@on_a_loop
async def test_what_came_before_an_error_is_sent(project, kind, ending):
    def rows():
        yield from (project.noop.s(n) for n in range(5))
        yield "text" if ending == "no signature" else 1 / 0

    with pytest.raises(ZeroDivisionError if ending == "error" else ConfigurationError):
        await afeed(kind(rows()))

    assert project.status().depth == 5


@on_a_loop
async def test_a_source_that_pauses_holds_nothing_back(project):
    counts = []

    async def rows():
        for number in range(6):
            yield project.noop.s(number)
        await until(lambda: 6 in counts)

    async def progress(count):
        counts.append(count)

    assert await afeed(rows(), progress=progress) == 6


@on_a_loop
async def test_a_plain_iterable_is_read_off_the_loop(project):
    def rows():
        yield project.noop.s(threading.current_thread() is threading.main_thread())

    with FakeBroker(project.app) as broker:
        await afeed(rows())

    assert [sent.args for sent in broker.sent] == [[False]]


@on_a_loop
async def test_a_cancelled_feed_stops(make_project):
    project = make_project({"*": {"soft": 2, "hard": 4}})
    feeding = asyncio.ensure_future(afeed(asynchronously(iter(project.noop.s, None))))
    await until(lambda: lines._lines)

    feeding.cancel()

    assert isinstance((await outcomes([feeding]))[0], asyncio.CancelledError)
    await until(lambda: not lines._lines)


@on_a_loop
async def test_a_feed_that_is_cancelled_while_its_source_pauses(project, caplog):
    async def rows():
        yield project.noop.s()
        await asyncio.Event().wait()

    counts = []
    feeding = asyncio.ensure_future(afeed(rows(), progress=counts.append))
    await until(lambda: counts and not threads.for_workflows._busy)

    feeding.cancel()

    assert isinstance((await outcomes([feeding]))[0], asyncio.CancelledError)
    await until(lambda: not (threads.for_tasks._busy or threads.for_workflows._busy))
    await project.noop.adelay()
    assert not caplog.records


@pytest.mark.long
def test_a_postponed_task_s_feed_resumes(make_project, ledger):
    project = make_project({"*": {"soft": 10, "hard": 20}})
    project.worker()

    assert project.importing.delay(30).get(PATIENCE) == 30

    project.wait_until_drained()
    assert sorted(ledger.names("done")) == list(range(30))
    assert ledger.count("started") > 1
