"""A task's options, from the send to the worker, on a real Redis."""

import pytest
from celery import chord

from celery_watermarks import QueueSaturated, dead_letters, pressure
from celery_watermarks.producer import context, depth_estimates
from celery_watermarks.records import Admission
from devtools.servers import HOST
from tests.migration.helpers import take
from tests.support.waiting import PATIENCE, wait_for


@pytest.fixture
def make_flowing(make_project):
    return lambda *marks, **given: make_project(*marks, tasks=["tests.flow.sender_tasks"], **given)


def test_the_tenant_travels(make_flowing, ledger):
    project = make_flowing()
    project.worker(pool="prefork")
    whose = project.whose

    project.fan_out.delay("child")
    body = chord([whose.si(), whose.si()], whose.s()).apply_async(tenant="chord")
    # The main process sends this errback, with no task running.
    errback = project.app.signature("whose", immutable=True)
    project.overrun.apply_async(tenant="lost", link_error=errback | errback.clone())

    assert body.get(timeout=PATIENCE) == "chord"
    wait_for(
        lambda: "lost" in ledger.names("tenant") and ledger.names("tenant").count("child") == 2
    )
    assert set(ledger.names("tenant")) == {"child", "chord", "lost"}


def test_order_merging_and_backing_off(make_flowing, ledger, patient):
    routed = {"name": "celery", "exchange": ["work", "topic"], "routing_key": "work.#"}
    project = make_flowing(task_queues=[routed], task_default_routing_key="work.any")
    for name, how in zip("abcd", ["retry", "replace", "fail", ""], strict=True):
        project.in_order.apply_async(("key", name, how), tenant="t")
    first, *repeats = (project.reindex.delay("document", version) for version in range(3))
    project.call_crm.apply_async(("closed", True), routing_key="work.crm")
    project.worker(pool="threads", concurrency=4)

    wait_for(lambda: ledger.count("done") == 3 and ledger.count("called"))
    assert ledger.names("started") == list("aabcd")
    assert ledger.names("done") == ["a", "b replaced", "d"]
    assert {(repeat.id, repeat.duplicate) for repeat in repeats} == {(first.id, True)}
    assert first.get(timeout=PATIENCE) == [first.id] * 3 + [2]
    assert ledger.names("reindexed") == [2]

    project.call_crm.delay("closed")
    project.call_crm.delay("open")
    wait_for(lambda: ledger.count("called") == 2 and project.status().blocked == 1)
    assert ledger.names("called") == ["closed", "open"]

    project.in_order.apply_async(("key", "waits", "retry"), tenant="t")
    dead_letters.replay(project.app, dead_letters.select(project.app, dead_letters.Selection()))
    wait_for(lambda: ledger.count("done") == 5)
    assert ledger.names("done")[3:] == ["waits", "c"]


def test_a_heavy_tenant_is_refused_alone_and_pressure_knows(make_flowing):
    project = make_flowing({"*": {"hard": 10}})

    assert project.fill(tenant="heavy") == 8
    with context.sending_as(project.app, Admission.CONTINUATION):
        for _ in range(20):
            project.noop.apply_async(tenant="heavy")
    depth_estimates._estimates.clear()

    with pytest.raises(QueueSaturated) as refusal:
        project.fan_out.delay("heavy")
    assert (refusal.value.reason, refusal.value.tenant) == ("tenant", "heavy")
    assert pressure(project.app, "celery", "heavy") == "saturated"
    assert "saturated" not in (
        pressure(project.app, "celery", "light"),
        pressure(project.app, "celery"),
    )
    project.fan_out.delay("light")


@pytest.mark.parametrize(
    "tenant", ["é" * 100, "a\0b", " ", "a b:c|{d}\n", "\U0001f600", "%s"], ids=range(6)
)
def test_a_tenant_s_name_stays_as_it_is(make_flowing, tenant):
    project = make_flowing()
    for name in "ab":
        project.note.apply_async((name,), tenant=tenant, ordering_key=tenant)

    assert [(one.name, one.depth) for one in project.status().tenants] == [(tenant, 2)]
    assert [message.headers["watermarks_tenant"] for message in take(project)] == [tenant] * 2


def test_migrate_moves_blocked_work_out_and_brings_its_keys_back(make_flowing, server):
    stock_url = f"redis://{HOST}:{server.port}/0"
    project = make_flowing()
    for number in range(150):
        project.in_order.apply_async(("key", number), tenant="t", ignore_result=True)
    for _ in range(8):
        project.call_crm.delay("account")
    project.reindex.apply_async(("document", 1), countdown=600)

    def migrate(*arguments):
        result = project.watermarks("migrate", *arguments)
        assert result.exit_code == 0, result.output

    migrate("--to", stock_url)
    assert (project.status().depth, project.status().bytes) == (0, 0)
    migrate("--from", stock_url)

    status = project.status()
    assert (status.depth, status.tenants[0].depth) == (159, 150)
    assert status.blocked >= 149
    taken = [m.decode()[0][1] for m in take(project) if m.headers["task"] == "in_order"]
    assert taken == list(range(150))
