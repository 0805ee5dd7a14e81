"""Many sends at once: they share round trips and threads, and each is judged alone."""

import asyncio
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop
from celery import group

from celery_watermarks import QueueSaturated
from celery_watermarks.aio import lines
from tests.asyncio_.helpers import (
    on_a_loop,
    our_threads,
    outcomes,
    pipelines_in_use,
    queued_for_redis,
    reads,
    script_calls,
    started,
    until,
)
from tests.support.tiers import usually
from tests.support.waiting import wait_for

WAIT = {"on_saturated": "wait", "saturation_timeout": 600}


def waiters():
    return sum(line.members for line in list(lines._lines.values()))


@on_a_loop
async def test_they_share_round_trips_and_the_mark_is_exact(make_project, server, client):
    project = make_project({"*": {"hard": 60}})
    await project.noop.adelay()
    await until(lambda: not any(one._is_running for one in pipelines_in_use()))
    before = reads(client)
    server.freeze()
    first = started([project.noop.adelay()])
    await until(lambda: any(one._is_running and not one._requests for one in pipelines_in_use()))
    sends = first + started(project.noop.adelay() for _ in range(99))
    await until(lambda: queued_for_redis() >= 90)
    server.thaw()

    errors = [one for one in await outcomes(sends) if isinstance(one, BaseException)]

    assert reads(client) - before < 30
    assert [error for error in errors if not isinstance(error, QueueSaturated)] == []
    assert (len(errors), project.status().depth) == (41, 60)
    assert project.status().counters["refused"] == 41


@on_a_loop
async def test_one_send_s_fate_is_not_another_s(make_project):
    project = make_project({"full": {"hard": 0}, "celery": {"hard": 100, "tenant_hard": 2}})
    kinds = [{"queue": "full"}, {"tenant": "a"}, {}, {"queue": "full", "control": True}]
    sends = [project.ours.aapply_async(**kind) for _ in range(5) for kind in kinds]

    ends = await outcomes([*sends, group(project.noop.s(), project.noop.s()).adelay()])

    assert Counter(getattr(end, "reason", "") for end in ends) == {"hard": 5, "tenant": 3, "": 13}
    assert (project.status().depth, project.status("full").depth) == (9, 5)


@pytest.mark.parametrize("count", usually(200, of=(200, 1_000)))
@on_a_loop
async def test_waiters_hold_no_thread_and_one_asks_for_all(make_project, client, count):
    project = make_project({"celery": {"hard": count // 2}})
    await outcomes(project.noop.adelay() for _ in range(count // 2))
    sends = started(project.noop.aapply_async(**WAIT) for _ in range(count))
    await until(lambda: waiters() == count)

    before = script_calls(client)
    await asyncio.sleep(0.3)
    assert script_calls(client) - before < count / 4
    assert len(our_threads()) <= 20
    assert client.info("clients")["connected_clients"] <= 8

    purged = 0
    while not all(send.done() for send in sends):
        purged += await asyncio.to_thread(project.app.control.purge)
        await until(lambda: project.status().depth >= count // 2 or not waiters())
        assert project.status().depth <= count // 2
    await asyncio.gather(*sends)
    assert purged + project.status().depth == count + count // 2
    assert project.status().counters["accepted"] == count + count // 2
    assert not lines._lines


@on_a_loop
async def test_a_waiter_that_cannot_fit_yet_holds_up_no_other(make_project):
    project = make_project({"*": {"hard": 100, "tenant_hard": 1}})
    await project.ours.aapply_async(tenant="a")
    stuck = started(project.ours.aapply_async(tenant="a", **WAIT) for _ in range(3))
    await until(lambda: waiters() == 3)

    await project.ours.aapply_async(tenant="b", **WAIT)
    with pytest.raises(QueueSaturated, match="tenant 'a'"):
        await project.ours.aapply_async(tenant="a", on_saturated="wait", saturation_timeout=0.05)

    # When the one that asks for all is cancelled, another takes over.
    for send in stuck[:2]:
        send.cancel()
    await until(lambda: waiters() == 1)
    project.app.control.purge()
    await stuck[2]
    assert project.status().depth == 1


@pytest.mark.long
def test_a_task_that_awaits_room_that_only_it_can_make_gives_up(make_project):
    project = make_project({"*": {"hard": 2}})
    project.worker()

    with pytest.raises(QueueSaturated, match="Waiting would not help"):
        project.waiting_for_itself.delay().get(60)


def test_several_loops_and_uvloop(project):
    async def send():
        await asyncio.gather(*(project.noop.adelay() for _ in range(20)))

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda run: run(send()), [asyncio.run, uvloop.run] * 2))

    assert project.status().depth == 80


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_fork(make_project):
    project = make_project({"full": {"hard": 0}})
    asyncio.run(project.noop.adelay())
    loop = asyncio.new_event_loop()
    waiting = loop.create_task(project.noop.aapply_async(queue="full", **WAIT))
    loop.run_until_complete(until(waiters))

    if not (child := os.fork()):
        try:
            asyncio.run(group([project.noop.s() for _ in range(3)]).adelay())
            asyncio.run(project.noop.adelay())
        finally:
            os._exit(0)

    try:
        wait_for(lambda: project.status().depth == 5)
    finally:
        os.kill(child, 9)
        os.waitpid(child, 0)
        waiting.cancel()
        loop.run_until_complete(until(lambda: not waiters()))
        loop.close()
    asyncio.run(project.noop.adelay())
    assert project.status().depth == 6
