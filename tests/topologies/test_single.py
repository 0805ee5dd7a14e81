"""One Redis, in each form in which people run it."""

import re

import pytest
import redis
from kombu.exceptions import OperationalError

from celery_watermarks.errors import UnsupportedStore
from devtools.servers import HOST, RELEASES, RedisServer
from tests.support.waiting import wait_for


@pytest.mark.parametrize("release", RELEASES)
def test_each_release_serves_as_broker_and_result_backend(works, release):
    with RedisServer(release=release) as server:
        url = f"watermarks://{HOST}:{server.port}/3"
        works(url, result_backend=url)

        info = redis.Redis(HOST, server.port).info()
    assert [key for key in info if re.fullmatch(r"db\d+", key)] == ["db3"]
    version = "valkey" if "valkey_version" in info else f"redis-{info['redis_version']}"
    assert version.startswith(release)


def test_a_unix_socket(works):
    with RedisServer("--unixsocket", "redis.sock", "--requirepass", "secret") as server:
        url = f"watermarks+unix://:secret@{server.directory}/redis.sock?db=2"
        works(url, result_backend=url, options={"socket_keepalive": True})


def test_two_prefixes_share_a_database_and_nothing_else(works, make_project, broker_url, client):
    neighbour = make_project({"*": {"hard": 2}}, options={"global_keyprefix": "other:"})
    assert neighbour.fill() == 2

    works(broker_url, options={"global_keyprefix": "shop[1]*:"})

    assert neighbour.status().ready == 2
    assert {key.partition(b":")[0] for key in client.scan_iter()} == {b"other", b"shop[1]*"}


def test_config_keys_and_flush_may_be_forbidden(works, status_from_cli):
    forbidden = "CONFIG KEYS FLUSHALL FLUSHDB SCRIPT CLIENT MONITOR DEBUG".split()
    renames = [word for name in forbidden for word in ("--rename-command", name, "")]
    with RedisServer(*renames) as server:
        project, _ = works(f"watermarks://{HOST}:{server.port}/0")
        project.noop.delay()

        assert status_from_cli(project)["celery"]["ready"] == 1
        assert project.app.control.purge() == 1


def test_a_master_that_was_demoted_is_left_for_whatever_its_name_now_means(make_project, client):
    project = make_project(task_publish_retry=False)
    project.noop.delay()
    with RedisServer() as other:
        client.replicaof(HOST, other.port)

        with pytest.raises(OperationalError, match=r"read.?only"):
            project.noop.delay()

        wait_for(lambda: all(one["cmd"].startswith("client") for one in client.client_list()))


@pytest.mark.parametrize(
    ("scheme", "remedy"),
    [("sentinel", "is not a Sentinel"), ("cluster", "is not a Cluster")],
)
def test_a_url_for_a_group_on_one_redis_says_so(make_project, server, scheme, remedy):
    url = f"watermarks+{scheme}://{HOST}:{server.port}"
    project = make_project(broker_url=url, options={"master_name": "shop"})

    with pytest.raises(UnsupportedStore, match=remedy):
        project.noop.delay()
