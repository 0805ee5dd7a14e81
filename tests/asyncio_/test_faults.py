"""A frozen Redis or result backend, a lost reply, and a caller that is cancelled."""

import asyncio
import gc
import threading
from contextlib import suppress

import pytest
from celery import chord, group, signals
from celery.exceptions import TimeoutError as NoResultYet
from kombu.exceptions import OperationalError

from celery_watermarks import QueueSaturated, apressure
from celery_watermarks.aio import threads
from celery_watermarks.errors import SendUnconfirmed
from devtools.proxy import Proxy
from devtools.servers import HOST, RedisServer
from tests.asyncio_.helpers import on_a_loop, outcomes, queued_for_redis, started, until
from tests.support.groups import MASTER_NAME, Cluster, SentinelGroup
from tests.support.tiers import usually
from tests.support.waiting import PATIENCE

NO_TIMEOUTS = {"socket_timeout": 1000, "socket_connect_timeout": 1000, "send_timeout": 1000}
FOR_EVER = {"max_retries": None, "interval_start": 0, "interval_step": 0.1, "interval_max": 0.1}


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        proxy.url = f"watermarks://{HOST}:{proxy.port}/0"
        yield proxy


def is_at_rest():
    return not any(pool._busy for pool in (threads.for_tasks, threads.for_pipelines))


@pytest.mark.parametrize("is_connected", [False, True])
@on_a_loop
async def test_the_loop_goes_on_while_redis_is_frozen(make_project, server, is_connected):
    project = make_project(options=NO_TIMEOUTS)
    if is_connected:
        await project.add.adelay(1, 2)
    server.freeze()

    pair = group(project.add.s(1, 2), project.add.s(3, 4))
    sends = started([project.add.adelay(1, 2), pair.adelay(), apressure(project.app, "celery")])
    await asyncio.sleep(0.1)

    assert not any(send.done() for send in sends)
    server.thaw()
    await asyncio.gather(*sends)
    assert project.status().depth == 3 + is_connected


@on_a_loop
async def test_a_send_fails_if_no_thread_can_start_for_its_round_trip(project, monkeypatch):
    def refuse(work):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(threads.for_pipelines, "put", refuse)
        with pytest.raises(RuntimeError, match="new thread"):
            await asyncio.wait_for(project.noop.adelay(), PATIENCE)

    await project.noop.adelay()
    assert project.status().depth == 1


@pytest.mark.parametrize("is_connected", usually(False, of=(False, True)))
@on_a_loop
async def test_all_sends_give_up_within_one_send_timeout(make_project, server, is_connected):
    """One after another, these would take longer than the test may."""
    options = {**NO_TIMEOUTS, **FOR_EVER, "send_timeout": 1}
    project = make_project(options=options, task_publish_retry_policy=FOR_EVER)
    if is_connected:
        await project.noop.adelay()
    server.freeze()

    for error in await outcomes(project.noop.adelay() for _ in range(600)):
        assert isinstance(error, OperationalError)
        assert "send_timeout (1 s)" in str(error)

    server.thaw()
    await until(is_at_rest)
    await project.noop.adelay()


@on_a_loop
async def test_a_redis_that_is_down_gets_the_call_s_retries(project, server):
    await project.noop.adelay()
    server.kill()

    with pytest.raises(OperationalError, match="unavailable"):
        await project.noop.aapply_async(retry=False)
    patient = asyncio.ensure_future(project.noop.aapply_async(retry_policy=FOR_EVER))
    await asyncio.to_thread(server.start)

    await patient


@on_a_loop
async def test_lost_replies_store_nothing_twice(make_project, proxy):
    project = make_project(broker_url=proxy.url)
    await project.noop.adelay()
    proxy.drop_reply_to(b"marked")

    await asyncio.gather(*(project.noop.adelay("marked") for _ in range(30)))

    assert (proxy.dropped, project.status().depth) == (1, 31)


@on_a_loop
async def test_a_frozen_result_backend_holds_up_only_chords(make_project):
    with RedisServer() as results:
        project = make_project(result_backend=f"redis://{HOST}:{results.port}/0")
        pair = group(project.add.s(1, 2), project.add.s(3, 4))
        awaited = await pair.adelay()
        with suppress(NoResultYet):
            awaited.get(timeout=0.01)
        results.freeze()

        del awaited
        gc.collect()
        assert await pair.adelay()
        chords = started(chord(pair.clone(), project.total.s()).adelay() for _ in range(6))
        for _ in range(3):
            await project.add.adelay(1, 2)

        assert not any(send.done() for send in chords)
        results.thaw()
        await asyncio.gather(*chords)
        await until(lambda: not threads.for_workflows._busy)
        assert project.app.backend.client.pubsub_channels() == []


@on_a_loop
async def test_a_cancelled_send_is_stored_once_or_not_at_all(make_project, server):
    project = make_project(options=NO_TIMEOUTS)
    await project.noop.adelay()
    await until(is_at_rest)
    server.freeze()
    sent = started([project.noop.adelay("on the wire")])
    await until(lambda: threads.for_pipelines._busy and not queued_for_redis())
    behind = []
    while len(behind) < 5:
        behind.extend(started([project.noop.adelay()]))
        await until(lambda: queued_for_redis() == len(behind))

    for send in sent + behind[1:]:
        send.cancel()
    await outcomes(sent + behind[1:])
    server.thaw()

    await behind[0]
    assert project.status().depth in (2, 3)
    # Each reply still goes to its own request.
    first = await project.ours.aapply_async(idempotency_key="k")
    assert (await project.ours.aapply_async(idempotency_key="k")).id == first.id


def test_a_chord_that_is_cancelled_as_it_is_built_is_taken_back(project, connected):
    """And its loop is closed before the building ends."""
    entered, release = threading.Event(), threading.Event()
    connected(signals.before_task_publish, lambda **_: entered.set() or release.wait(PATIENCE))

    async def begin():
        started([chord([project.add.s(1, 2)], project.total.s()).adelay()])
        await until(entered.is_set)

    asyncio.run(begin())
    release.set()

    asyncio.run(until(lambda: is_at_rest() and not threads.for_workflows._busy))
    assert project.status().depth == 0
    asyncio.run(until(lambda: project.app.backend.client.keys() == []))


@on_a_loop
async def test_at_maxmemory(project, client):
    await project.noop.adelay()
    client.config_set("maxmemory", 1)

    ends = await outcomes([project.noop.adelay(), project.ours.aapply_async(control=True)])

    assert isinstance(ends[0], QueueSaturated)
    assert (ends[0].reason, project.status().depth) == ("memory", 2)


@on_a_loop
async def test_sends_that_share_a_round_trip_share_its_wait_for_replicas(make_project, client):
    project = make_project(options={"wait_for_replicas": 1, "wait_timeout": 0.2})

    ends = await outcomes(project.noop.adelay() for _ in range(40))

    assert all(isinstance(end, SendUnconfirmed) for end in ends)
    assert project.status().depth == 40
    assert client.info("commandstats")["cmdstat_wait"]["calls"] < 20


@pytest.mark.long
@on_a_loop
async def test_sentinel_through_a_failover(make_project):
    with SentinelGroup() as servers:
        options = {"master_name": MASTER_NAME, "wait_for_replicas": 1, "send_timeout": PATIENCE}
        project = make_project(
            broker_url=servers.url(), options=options, task_publish_retry_policy=FOR_EVER
        )
        await asyncio.gather(*(project.noop.adelay() for _ in range(20)))
        servers.master().kill()

        ends = await outcomes(project.noop.adelay() for _ in range(20))

        # The new master has no replica.
        assert all(isinstance(end, SendUnconfirmed) for end in ends)
        assert project.status().depth == 40


@pytest.mark.long
@on_a_loop
async def test_a_cluster_s_frozen_master_holds_up_no_other(make_project):
    with Cluster() as cluster:
        project = make_project({"*": {"hard": 10}}, broker_url=cluster.url(), options=NO_TIMEOUTS)
        away, *others = queues = cluster.one_queue_on_each_master()
        await group([project.noop.s().set(queue=queue) for queue in queues]).adelay()
        await project.noop.aapply_async(queue=away)
        master = cluster.master_of(away)
        master.freeze()
        held = started(project.noop.aapply_async(queue=away) for _ in range(20))
        await until(lambda: not threads.for_tasks.has_backlog)

        for queue in others * 9:
            await project.noop.aapply_async(queue=queue)

        assert not any(send.done() for send in held)
        master.thaw()
        await outcomes(held)
        assert [project.status(queue).depth for queue in queues] == [10] * len(queues)
