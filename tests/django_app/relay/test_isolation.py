"""A shard, a row or a result backend that fails holds up only what needs it."""

import pytest
import redis
from celery import chord
from django.core.management import CommandError, call_command
from redis.crc import key_slot

from celery_watermarks.store.keys import Keys
from devtools.servers import HOST, RedisServer, free_port
from django_celery_watermarks.models import DeadLetter, OutboxMessage
from django_celery_watermarks.outbox import send_on_commit
from tests.django_app.helpers import on_server, pending, start_relay, take_names
from tests.support.burying import bury
from tests.support.groups import Cluster
from tests.support.tiers import long
from tests.support.waiting import PATIENCE, wait_for

pytestmark = on_server


@pytest.fixture
def cluster():
    # Without this a Cluster stops all its shards once it has lost one.
    with Cluster("--cluster-require-full-coverage", "no") as cluster:
        yield cluster


def master_of_catalog(cluster):
    return cluster.masters[key_slot(Keys("", 0).catalog.encode()) * 3 // 16_384]


def queues_on(cluster, master, count):
    return [f"q{n}" for n in range(30 * count) if cluster.master_of(f"q{n}") is master][:count]


def waiting_in(queues):
    return OutboxMessage.objects.pending().filter(queue__in=queues).count()


@pytest.mark.parametrize(
    ("fault", "has_catalog", "pace_all"),
    [
        long(("kill", False, False)),
        long(("freeze", False, True)),
        ("freeze", True, False),
        long(("kill", True, True)),
    ],
)
def test_a_shard_that_is_away_holds_only_its_own_rows(
    make_site, cluster, fault, has_catalog, pace_all
):
    lost = next(m for m in cluster.masters if (m is master_of_catalog(cluster)) == has_catalog)
    kept = [master for master in cluster.masters if master is not lost]
    url = ";".join(f"watermarks+cluster://{HOST}:{master.port}/0" for master in cluster.masters)
    site = make_site(
        broker_url=url, options={"socket_timeout": 4}, BATCH_SIZE=10, PACE_ALL=pace_all
    )
    # So many that a timeout for each would outlast the test's patience.
    away = queues_on(cluster, lost, 30)
    served = [queue for master in kept for queue in queues_on(cluster, master, 5)]
    for queue in served:
        site.ours.apply_async(["direct"], queue=queue)
    send_on_commit(site.ours.s(n).set(queue=q) for q in away + served for n in range(2))

    getattr(lost, fault)()
    relay = start_relay(site)
    wait_for(lambda: not waiting_in(served), describe=relay.log)
    send_on_commit(site.ours.s("later").set(queue=queue) for queue in served)
    wait_for(lambda: not waiting_in(served), describe=relay.log)
    assert waiting_in(away) == 60
    relay.wait_for_log("is held up for some queues")

    lost.start() if fault == "kill" else lost.thaw()
    wait_for(lambda: not pending(), describe=relay.log)
    assert not OutboxMessage.objects.exclude(attempts=0).exists()
    assert {site.status(queue).depth for queue in away} == {2}
    assert [take_names(site, queue) for queue in served] == [["direct", 0, 1, "later"]] * 10
    assert "Traceback" not in relay.log()


def test_letters_move_and_a_single_run_fails_while_a_shard_is_away(make_site, cluster):
    site = make_site(broker_url=cluster.url(), options={"socket_timeout": 1})
    queues = dict(zip(cluster.masters, cluster.one_queue_on_each_master(), strict=True))
    lost = next(m for m in cluster.masters[1:] if m is not master_of_catalog(cluster))
    bury(site, *(site.ours.s().set(queue=queue) for queue in queues.values()))
    send_on_commit(site.ours.s().set(queue=queue) for queue in queues.values())
    lost.kill()

    with pytest.raises(CommandError, match="2 delivered, 1 still pending"):
        call_command("watermarks_relay", once=True, database=["server"])
    assert DeadLetter.objects.count() == 2


def test_a_shard_that_is_out_of_memory_holds_only_its_own_rows(make_site, cluster, drain):
    site = make_site(broker_url=cluster.url())
    queues = cluster.one_queue_on_each_master()
    send_on_commit(site.ours.s().set(queue=queue) for queue in queues)
    cluster.ask(cluster.master_of(min(queues)), "CONFIG", "SET", "maxmemory", 1)

    assert "maxmemory" in str(drain(site).away)

    assert OutboxMessage.objects.pending().values_list("queue", "attempts").get() == (
        min(queues),
        0,
    )


def test_a_row_whose_keys_span_slots_holds_up_no_other(make_site, drain):
    """One endpoint that enforces slots, as a proxy in front of a Cluster does."""
    options = ("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    with RedisServer(*options) as server, redis.Redis(HOST, server.port) as client:
        client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16_383)
        wait_for(lambda: client.cluster("INFO")["cluster_state"] == "ok")
        reader = make_site(broker_url=f"watermarks+cluster://{HOST}:{server.port}/0")
        site = make_site(broker_url=f"watermarks://{HOST}:{server.port}/0", POLL_SECONDS=0.05)
        site.ours.apply_async_on_commit(["keyed"], idempotency_key="key")
        site.ours.delay_on_commit("behind it")
        site.ours.apply_async_on_commit(["elsewhere"], queue="other")

        assert not drain(site).outage

        assert take_names(reader)[-1:] + take_names(reader, "other") == ["behind it", "elsewhere"]
        relay = start_relay(site)
        for buried, queue in enumerate(("celery", "other"), 1):
            bury(reader, reader.ours.s().set(queue=queue))
            wait_for(lambda n=buried: DeadLetter.objects.count() == n, describe=relay.log)


def test_a_result_backend_that_hangs_holds_only_chords(make_site):
    with RedisServer() as results:
        backend = {"result_backend": f"redis://{HOST}:{results.port}", "redis_socket_timeout": None}
        site = make_site(**backend, BATCH_SIZE=10)
        # So many that a timeout for each would outlast the test's patience.
        sums = [
            chord([site.add.s(n, n)], site.total.s()).apply_async(outbox=True) for n in range(40)
        ]
        site.ours.apply_async_on_commit(queue="other")
        results.freeze()

        relay = start_relay(site)

        wait_for(lambda: site.status("other").depth == 1, describe=relay.log)
        assert pending() == 40
        results.thaw()
        worker = site.worker()
        assert [one.get(PATIENCE) for one in sums] == [2 * n for n in range(40)]
        assert not OutboxMessage.objects.exclude(attempts=0).exists()
        worker.stop()
        site.app.backend.result_consumer.stop()
