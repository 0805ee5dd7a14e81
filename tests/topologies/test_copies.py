"""`wait_for_replicas` and `wait_for_disk`. The failovers are in test_sentinel and test_cluster."""

import pytest
import redis
from celery import group

from celery_watermarks import ConfigurationError, QueueSaturated
from celery_watermarks.errors import SendUnconfirmed, UnsupportedStore
from celery_watermarks.store.parts import PART_MESSAGES
from celery_watermarks.store.scripts import script
from devtools.proxy import Proxy
from devtools.servers import HOST, RedisServer
from tests.support.load import Load
from tests.support.waiting import PATIENCE, wait_for

IMPATIENT = {"wait_for_replicas": 1, "wait_timeout": 0.05}


@pytest.fixture
def server():
    with RedisServer("--repl-diskless-sync-delay", "0", release="redis-8") as server:
        yield server


@pytest.fixture
def replica(server, client):
    with RedisServer("--replicaof", HOST, str(server.port), release="redis-8") as replica:
        wait_for(lambda: client.set("probe", 1) and client.wait(1, 100))
        yield replica


def test_sends_that_were_on_disk_survive_a_kill(make_project):
    with RedisServer("--appendonly", "yes", release="redis-8") as server:
        url = f"watermarks://{HOST}:{server.port}/0"
        project = make_project(broker_url=url, options={"wait_for_disk": True})
        with Load(project, pause=0) as load:
            wait_for(lambda: len(load.accepted) >= 3)
            server.kill()
            server.start()

        project.worker()
        load.assert_none_is_missing()


def test_a_send_that_is_never_synced_is_unconfirmed(make_project):
    """A killed process leaves its unsynced writes to the kernel, so this is what shows the wait."""
    with RedisServer("--appendonly", "yes", "--appendfsync", "no", release="redis-8") as server:
        url = f"watermarks://{HOST}:{server.port}/0"
        project = make_project(broker_url=url, options={"wait_for_disk": True, "wait_timeout": 1.5})

        with pytest.raises(SendUnconfirmed, match=r"may have been stored, but it was not on disk"):
            project.noop.delay()


@pytest.mark.parametrize(
    ("release", "remedy"), [("redis-7.0", "Redis 7.2 or later"), ("valkey", "appendonly yes")]
)
def test_a_redis_that_cannot_confirm_its_disk_stores_nothing(make_project, release, remedy):
    with RedisServer(release=release) as server:
        url = f"watermarks://{HOST}:{server.port}/0"
        project = make_project(broker_url=url, options={"wait_for_disk": True})

        with pytest.raises(UnsupportedStore, match=remedy):
            project.noop.delay()
        assert project.status().depth == 0


def test_an_accepted_send_is_on_the_replica(make_project, replica):
    project = make_project(options={"wait_for_replicas": 1})

    for number in range(1, 20):
        project.noop.delay()
        assert redis.Redis(HOST, replica.port).hlen("watermarks:v1:{q:celery}:messages") == number


def test_an_unconfirmed_send_is_stored_once_and_its_key_makes_a_second_try_safe(
    make_project, replica
):
    project = make_project(options=IMPATIENT)
    replica.freeze()

    for _ in range(2):
        with pytest.raises(SendUnconfirmed, match="on 0 of 1 replicas"):
            project.noop.apply_async(idempotency_key="order-42")
    replica.thaw()

    patient = make_project(options={"wait_for_replicas": 1})
    assert patient.noop.apply_async(idempotency_key="order-42").duplicate
    assert project.status().depth == 1


def test_a_repeat_on_a_new_connection_waits_for_the_first_attempts_copy(
    make_project, server, replica
):
    with Proxy(server.port) as proxy:
        url = f"watermarks://{HOST}:{proxy.port}/0"
        make_project(broker_url=url).noop.delay()
        project = make_project(broker_url=url, options=IMPATIENT)
        project.app.connection().default_channel.queue_declare("celery")
        replica.freeze()
        proxy.drop_reply_to(script("publish", "").sha.encode())

        with pytest.raises(SendUnconfirmed):
            project.noop.delay()
        assert (proxy.dropped, project.status().depth) == (1, 2)


def test_an_unconfirmed_group_is_whole(make_project):
    project = make_project(options=IMPATIENT)

    with pytest.raises(SendUnconfirmed):
        group([project.noop.s() for _ in range(PART_MESSAGES + 1)]).delay()

    assert project.status().depth == PART_MESSAGES + 1


def test_an_unconfirmed_chord_and_its_continuations_go_on(make_project, ledger):
    project = make_project(options=IMPATIENT)
    workflow = (
        group(project.add.s(1, 2), project.add.s(3, 4)) | project.total.s() | project.note.s()
    )
    with pytest.raises(SendUnconfirmed):
        workflow.delay()

    worker = project.worker()

    assert wait_for(lambda: ledger.names("done")) == [10]
    assert "may have been stored" in worker.log()


def test_refusals_and_remote_control_do_not_wait(make_project):
    options = {"wait_for_replicas": 1, "wait_timeout": 10 * PATIENCE, "socket_timeout": 1000}
    project = make_project({"*": {"hard": 0}}, options=options)
    project.worker()

    with pytest.raises(QueueSaturated):
        project.noop.delay()
    assert project.app.control.ping(limit=1, timeout=PATIENCE)


def test_a_wait_longer_than_the_socket_allows_is_refused(make_project):
    with pytest.raises(ConfigurationError, match=r"wait_timeout is 10\.0: give less than socket"):
        make_project(options={"wait_timeout": 10}).noop.delay()
