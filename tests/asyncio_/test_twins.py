"""An async call takes the options of its twin, and gives the same results and errors."""

import asyncio
import contextvars
import pickle
import threading

import pytest
from celery import chord, group, signals
from celery.result import AsyncResult
from kombu import Exchange, Queue

from celery_watermarks import ConfigurationError, MessageTooLarge, QueueSaturated, apressure
from celery_watermarks.errors import Unroutable
from celery_watermarks.testing import FakeBroker
from tests.asyncio_.helpers import on_a_loop, outcomes, until
from tests.support.waiting import PATIENCE, wait_for


def test_tasks_and_workflows_run_and_give_their_results(project):
    add, total = project.add, project.total

    async def send():
        return await asyncio.gather(
            add.adelay(1, y=2),
            project.ours.aapply_async(["x"], countdown=0.01, task_id="own"),
            add.s(1).adelay(2),
            project.app.signature("echo").adelay("by name"),
            (add.s(1, 2) | add.s(4)).adelay(),
            group(add.s(n, n) for n in range(3)).adelay(),
            chord([add.s(1, 2), add.s(3, 4)], total.s()).aapply_async(),
            (group(add.s(1, 2), add.s(3, 4)) | total.s() | add.s(1)).adelay(),
            chord((add.s(n, n) for n in range(3)), total.s()).adelay(),
            add.chunks([(1, 1), (2, 2)], 1).adelay(),
        )

    results = asyncio.run(send())
    project.worker()

    expected = [3, "x", 3, "by name", 7, [0, 2, 4], 10, 11, 6, [[2], [4]]]
    assert [result.get(timeout=PATIENCE) for result in results] == expected
    assert results[1].id == pickle.loads(pickle.dumps(results[1])).id == "own"
    assert isinstance(results[0], AsyncResult)


@pytest.mark.parametrize("backend", ["redis", pytest.param("rpc://", marks=pytest.mark.long)])
@on_a_loop
async def test_results_can_be_awaited_on_other_threads(make_project, results_url, backend):
    project = make_project(result_backend=results_url if backend == "redis" else backend)
    results = [await project.add.adelay(n, n) for n in range(3 if backend == "redis" else 1)]
    waits = asyncio.gather(*(asyncio.to_thread(result.get, PATIENCE) for result in results))
    await asyncio.to_thread(project.worker)

    assert await waits == [0, 2, 4][: len(results)]


@on_a_loop
async def test_the_errors_are_the_same(make_project):
    project = make_project({"*": {"hard": 1}}, options={"max_message_bytes": 2_000})
    project.fill()
    nowhere = {"exchange": Exchange("nowhere", "topic"), "routing_key": "k", "declare": []}

    for error, args, options in [
        (QueueSaturated, [1], {}),
        (QueueSaturated, [1], {"on_saturated": "wait", "saturation_timeout": 0.05}),
        (TypeError, [1, 2], {}),
        (MessageTooLarge, ["x" * 3_000], {}),
        (ConfigurationError, [1], {"on_saturated": "hope"}),
        (ConfigurationError, [1], {"on_saturated": "spill"}),
        (ConfigurationError, [1], {"outbox": True}),
        (Unroutable, [1], {**nowhere, "exchange_type": "topic"}),
    ]:
        with pytest.raises(error) as sync:
            project.ours.apply_async(args, **options)
        with pytest.raises(error) as awaited:
            await project.ours.aapply_async(args, **options)
        assert str(awaited.value) == str(sync.value)

    assert project.status().counters["refused"] == 5
    await project.ours.aapply_async(control=True)
    assert project.status().depth == 2


@pytest.mark.parametrize("key", ["idempotency_key", "unique_key"])
@on_a_loop
async def test_duplicates_get_the_first_result(project, key):
    results = await outcomes(project.ours.aapply_async(**{key: "k"}) for _ in range(20))

    assert len({result.id for result in results}) == project.status().depth == 1
    assert sum(result.duplicate for result in results) == 19


@on_a_loop
async def test_a_single_send_overflows_as_one(make_project):
    project = make_project({"*": {"hard": 1, "overflow": "drop-head"}})

    await project.ours.adelay()
    await project.ours.adelay()

    assert (project.status().depth, project.status().dead) == (1, 1)


@on_a_loop
async def test_a_refused_chord_leaves_nothing(make_project, results_url, ledger):
    project = make_project({"*": {"hard": 2}})
    project.fill()

    with pytest.raises(QueueSaturated):
        await chord([project.add.s(1, 2), project.add.s(3, 4)], project.total.s()).adelay()

    assert project.status().depth == 2
    assert project.app.backend.client.keys() == ledger.redis.pubsub_channels() == []


@on_a_loop
async def test_a_large_group_and_a_large_message(project):
    await asyncio.gather(
        group([project.noop.s() for _ in range(501)]).adelay(), project.noop.adelay("x" * 300_000)
    )

    assert project.status().depth == 502


@on_a_loop
async def test_a_route_through_an_exchange(make_project):
    project = make_project(task_send_sent_event=True)
    fanned = [Queue(name, Exchange("news", "topic"), routing_key="#") for name in "ab"]

    await project.ours.aapply_async(queue=fanned[0], declare=fanned)

    assert project.status("a").depth == project.status("b").depth == 1


@on_a_loop
async def test_handlers_run_off_the_loop_in_the_caller_s_context(make_project, connected):
    project = make_project({"*": {"hard": 1}})
    name, heard = contextvars.ContextVar("name"), []

    def note(what):
        def handler(**_):
            on_loop = threading.current_thread() is threading.main_thread()
            heard.append((what, name.get(), on_loop, project.status().depth))

        return handler

    connected(signals.before_task_publish, note("before"))
    connected(signals.after_task_publish, note("after"))
    name.set("first")
    await project.ours.adelay()
    name.set("refused")
    with pytest.raises(QueueSaturated):
        await project.ours.adelay()

    assert heard == [
        ("before", "first", False, 0),
        ("after", "first", False, 1),
        ("before", "refused", False, 1),
    ]


@on_a_loop
async def test_a_router_that_blocks_holds_up_only_its_own_send(project):
    entered, release = threading.Event(), threading.Event()

    def route(name, args, *_, **__):
        if args == ("slow",):
            entered.set()
            release.wait(PATIENCE)

    project.app.conf.task_routes = [route]
    slow = asyncio.ensure_future(project.ours.adelay("slow"))
    await until(entered.is_set)

    await project.ours.adelay("quick")

    assert not slow.done()
    release.set()
    await slow


@on_a_loop
async def test_an_override_of_apply_async_sees_the_refusal(make_project):
    project = make_project({"*": {"hard": 0}})

    assert await project.forgiving.adelay() == "forgiven"


@on_a_loop
async def test_each_send_has_its_own_caller_s_tenant(project):
    account = contextvars.ContextVar("account")
    project.app.conf.watermarks_tenant = lambda *_: account.get()

    async def request(name, sends):
        account.set(name)
        for _ in range(sends):
            await project.ours.adelay()

    await asyncio.gather(request("a", 3), request("b", 2))

    assert {one.name: one.depth for one in project.status().tenants} == {"a": 3, "b": 2}


def test_a_body_s_sends_have_its_tenant_and_its_overdraft(make_project, ledger):
    project = make_project({"*": {"hard": 3, "ceiling": 100}})
    project.worker()

    result = project.parent.apply_async([5], tenant="acme")

    wait_for(lambda: ledger.count("child") == 5)
    assert ledger.names("child") == [["acme", result.id]] * 5
    assert len(result.children) == 5


@on_a_loop
async def test_another_broker_and_eager_mode(make_project):
    elsewhere = make_project(broker_url="memory://", result_backend=None)
    eager = make_project(task_always_eager=True)

    assert (await elsewhere.ours.adelay()).id
    assert (await eager.add.adelay(1, 2)).result == 3


@on_a_loop
async def test_pressure(make_project):
    project = make_project({"*": {"hard": 1}})
    project.fill()

    assert [await apressure(project.app, name) for name in ("celery", "b")] == ["saturated", "ok"]


@on_a_loop
async def test_the_fake_broker(project):
    with FakeBroker(project.app) as broker:
        result = await chord([project.add.s(1, 2)], project.total.s()).adelay()
        broker.fill()
        with pytest.raises(QueueSaturated):
            await project.ours.adelay()
        assert await apressure(project.app, "celery") == "saturated"
        waiting = asyncio.ensure_future(project.ours.aapply_async(on_saturated="wait"))
        await asyncio.sleep(0.05)
        broker.make_room()
        await waiting

        broker.run()
        assert result.get() == 3
        assert [one.task for one in broker.sent if one.task != "celery.chord_unlock"] == [
            "add",
            "ours",
            "total",
        ]


@pytest.mark.long
def test_the_trace_is_the_caller_s_and_a_refusal_ends_its_span(make_project, ledger):
    project = make_project({"*": {"hard": 1}}, tasks=["tests.ecosystem.traced"], tracer="otel")
    program = """
import asyncio, contextlib
from opentelemetry.trace import get_tracer
from tests.support.app import app

app.set_current()

async def request(name):
    with get_tracer("shop").start_as_current_span(name), contextlib.suppress(Exception):
        await app.tasks["receipt"].adelay()

asyncio.run(request("stored"))
asyncio.run(request("refused"))
"""
    assert project.start("-c", program).popen.wait(PATIENCE) == 0

    spans = ledger.names("span")
    stored, refused = (dict(spans)[name] for name in ("stored", "refused"))
    assert [trace for name, trace in spans if name == "apply_async/receipt"] == [stored, refused]
    assert ledger.names("error") == [refused]
