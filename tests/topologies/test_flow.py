"""Flow control with real workers, on each topology, as a user with only the documented ACL."""

from contextlib import ExitStack

import pytest
import redis

from celery_watermarks import QueueSaturated
from celery_watermarks.operations import control
from celery_watermarks.operations.peeking import peek
from devtools.servers import HOST, RedisServer
from tests.support.groups import MASTER_NAME, Cluster, SentinelGroup
from tests.support.tiers import long
from tests.support.waiting import wait_for
from tests.topologies.test_credentials import documented_rules

pytestmark = pytest.mark.usefixtures("patient")

TASKS = ["tests.support.throttled_tasks"]
USER = "shop:secret@"


def share_room_and_turns(project, ledger):
    """Returns the worker, which it starts once the queue has a backlog."""
    heavy = 0
    with pytest.raises(QueueSaturated) as refusal:  # noqa: PT012
        while True:
            project.note.apply_async(("heavy",), tenant="heavy")
            heavy += 1
    project.note.apply_async(("light",), tenant="light")
    assert (refusal.value.reason, refusal.value.tenant, heavy) == ("tenant", "heavy", 16)
    assert [tenant.name for tenant in project.status().tenants] == ["heavy", "light"]

    worker = project.worker("--prefetch-multiplier=1", pool="threads")
    project.wait_until_drained()
    assert "light" in ledger.names("done")[: heavy // 2]
    return worker


def keep_order(project, ledger):
    project.retry_twice.apply_async(("first",), ordering_key="key")
    project.fail.apply_async(ordering_key="key")
    project.work.apply_async(("last", 0), ordering_key="key")
    project.wait_until_drained()
    assert ledger.names("started") == ["first", "first", "first", "last"]


def hold_one_slot(project, ledger):
    for name in "abc":
        project.one_at_a_time.delay(name)
    project.note.delay("free")
    wait_for(lambda: ledger.names("done") and ledger.names("started"))
    assert (ledger.names("started"), project.status().blocked) == (["a"], 2)
    ledger.open_gate()
    project.wait_until_drained()
    assert ledger.names("done") == ["free", "a", "b", "c"]


def hold_a_rate_until_it_is_overridden(project, ledger):
    results = [project.hourly.delay(name) for name in "abc"]
    wait_for(lambda: ledger.names("done") and project.status().blocked == 2)
    assert {one.waits_for for one in peek(project.app, "celery", ["blocked"])} == {
        "throttle 'hourly'"
    }
    project.app.control.revoke(results[1].id)
    wait_for(lambda: project.status().depth == 1)
    control.override_throttle(project.app, "hourly", {"rate": "1000/s"}, 3600)
    project.wait_until_drained()
    assert ledger.names("done") == ["a", "c"]


def merge_while_paused(project, ledger):
    control.pause_task(project.app, "note")
    first, second = (project.note.apply_async((n,), unique_key="key") for n in ("old", "new"))
    project.work.delay("other", 0)
    wait_for(lambda: ledger.names("done"))
    assert (second.id, project.status().blocked) == (first.id, 1)
    control.resume_task(project.app, "note")
    project.wait_until_drained()
    assert ledger.names("done") == ["other", "new"]


def purge_what_a_closed_throttle_holds(project, ledger):
    project.back_off.delay()
    project.app.send_task("back_off")
    wait_for(lambda: (status := project.status()).blocked == status.depth == 1)
    assert project.app.control.purge() == 1


def refuse_a_long_wait(project, ledger):
    control.override(project.app, "celery", {"hard_wait": 0.01}, 3600)
    control.pause(project.app, "celery")

    def refusal():
        try:
            project.noop.delay()
        except QueueSaturated as error:
            return error

    assert wait_for(refusal).reason == "wait"


@pytest.fixture(params=["cluster", "sentinel", long("redis-7.0"), long("valkey")])
def topology(request):
    """Its servers, and the settings that reach them."""
    with ExitStack() as stack:
        if request.param == "cluster":
            group = stack.enter_context(Cluster())
            servers, settings = group.servers, {"broker_url": group.url(USER)}
        elif request.param == "sentinel":
            group = stack.enter_context(SentinelGroup(replicas=0, sentinels=1))
            servers = group.servers
            settings = {"broker_url": group.url(USER), "options": {"master_name": MASTER_NAME}}
        else:
            servers = [stack.enter_context(RedisServer(release=request.param))]
            settings = {"broker_url": f"watermarks://{USER}{HOST}:{servers[0].port}/0"}
        admins = [stack.enter_context(redis.Redis(HOST, server.port)) for server in servers]
        for admin in admins:
            admin.execute_command("ACL", "SETUSER", "shop", "on", ">secret", *documented_rules())
        yield admins, settings


def test_every_kind_of_flow_control_works(topology, make_project, ledger):
    admins, settings = topology
    project = make_project({"*": {"hard": 20}}, tasks=TASKS, **settings)

    worker = share_room_and_turns(project, ledger)
    for step in (
        keep_order,
        hold_one_slot,
        hold_a_rate_until_it_is_overridden,
        merge_while_paused,
        purge_what_a_closed_throttle_holds,
        refuse_a_long_wait,
    ):
        ledger.redis.delete("started", "done")
        step(project, ledger)

    assert worker.stop() == 0
    # What is denied is optional: redis-py's greeting, and the look for stranded stock keys.
    denied = {entry["object"] for admin in admins for entry in admin.acl_log()}
    assert denied <= {"client|setinfo", "celery"}


def _fail_over_by_sentinel(stack):
    group = stack.enter_context(SentinelGroup(replicas=1))
    return group.url(), {"master_name": MASTER_NAME}, group.master, group.master().kill


def _fail_over_in_a_cluster(stack):
    group = stack.enter_context(Cluster(replicated=True))
    master = group.master_of("celery")
    survivor = next(server for server in group.masters if server is not master)
    return group.url(), {}, lambda: group.master_of("celery", asking=survivor), master.kill


def _reshard(stack):
    group = stack.enter_context(Cluster())
    target = next(server for server in group.masters if server is not group.master_of("celery"))
    return group.url(), {}, lambda: group.master_of("celery"), lambda: group.move("celery", target)


@pytest.mark.long
@pytest.mark.parametrize("set_up", [_fail_over_by_sentinel, _fail_over_in_a_cluster, _reshard])
def test_a_slot_and_an_order_hold_when_their_queue_moves(make_project, ledger, set_up):
    with ExitStack() as stack:
        url, options, find_master, move = set_up(stack)
        project = make_project(broker_url=url, options=options, tasks=TASKS)
        project.worker(pool="threads", concurrency=4)
        for number in range(3):
            project.one_at_a_time.apply_async((f"throttled {number}",), tenant="one")
            project.hold.apply_async((f"ordered {number}",), ordering_key="key")
        wait_for(lambda: ledger.count("started") == 2)
        old = find_master()
        with redis.Redis(HOST, old.port, single_connection_client=True) as admin:
            # WAIT is for this connection's last write, which comes after all the others.
            admin.execute_command("EVAL", "redis.call('PUBLISH', 'up', '')", 0)
            replicas = admin.info("replication")["connected_slaves"]
            wait_for(lambda: admin.wait(replicas, 500) == replicas)

        move()
        wait_for(lambda: find_master() is not old)
        project.note.delay("free")
        wait_for(lambda: ledger.count("done"))

        assert (ledger.count("started"), project.status().blocked) == (2, 4)
        ledger.open_gate()
        project.wait_until_drained()
        for kind in ("ordered", "throttled"):
            done = [name for name in ledger.names("done") if name.startswith(kind)]
            assert done == [f"{kind} {number}" for number in range(3)]
