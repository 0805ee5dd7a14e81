import pytest
import redis

from devtools import servers
from devtools.servers import HOST, RedisServer
from tests.migration.helpers import take_names
from tests.support.groups import MASTER_NAME, Cluster, SentinelGroup


@pytest.fixture
def round_trip(make_project, migrate, new):
    """Sends through the stock broker at `url`, and moves that in and out again."""

    def round_trip(url, *, new=new, query="", **options):
        old = make_project(install=False, broker_url=url, options=options)
        for queue in ("celery", "other"):
            old.note.apply_async(["later"], queue=queue, countdown=3600)
            old.note.apply_async(["now"], queue=queue)
        assert migrate("--from", url + query, "--include-unacked", project=new)["moved"] == 4
        assert (new.status("other").ready, new.status("other").scheduled) == (1, 1)
        assert migrate("--to", url + query, project=new)["moved"] == 4
        assert take_names(old) == take_names(old, "other") == ["now", "later"]

    return round_trip


def test_a_socket_file(round_trip, server):
    path = server.directory / "stock.sock"
    with RedisServer("--unixsocket", str(path)):
        round_trip(f"redis+socket://{path}?virtual_host=2")


def test_from_sentinel_to_a_cluster(make_project, round_trip):
    with SentinelGroup(replicas=0, sentinels=1) as group, Cluster() as cluster:
        url = group.url().removeprefix("watermarks+")
        new = make_project(broker_url=cluster.url())
        round_trip(url, new=new, query=f"?master_name={MASTER_NAME}", master_name=MASTER_NAME)


@pytest.mark.long
def test_a_source_that_is_too_old_to_be_the_new_broker(round_trip, monkeypatch):
    monkeypatch.setitem(servers.RELEASES, "old", ("redis-server", "redis-server 6.*"))
    with RedisServer(release="old") as server, redis.Redis(HOST, server.port, protocol=2) as client:
        assert client.info()["redis_version"].startswith("6.")
        round_trip(f"redis://{HOST}:{server.port}/0")
