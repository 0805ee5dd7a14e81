"""One endpoint that enforces slots and has no Cluster commands, as a proxy before shards does."""

import re

import pytest
import redis
from celery import group

from celery_watermarks import QueueSaturated
from celery_watermarks.errors import StoreError
from devtools.proxy import Proxy
from devtools.servers import HOST, RedisServer, free_port
from tests.support.groups import Cluster
from tests.support.waiting import wait_for


@pytest.fixture
def server():
    """A Cluster of one node, whose CLUSTER command has another name."""
    arguments = ("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    with (
        RedisServer(*arguments, "--rename-command", "CLUSTER", "HIDDEN") as server,
        redis.Redis(HOST, server.port, protocol=2) as client,
    ):
        client.execute_command("HIDDEN", "ADDSLOTSRANGE", 0, 16383)
        wait_for(lambda: b"cluster_state:ok" in client.execute_command("HIDDEN", "INFO"))
        yield server


@pytest.fixture(params=["watermarks", "watermarks+cluster"])
def broker_url(server, request):
    return f"{request.param}://{HOST}:{server.port}/0"


def test_a_days_work(works, broker_url, status_from_cli):
    project, _ = works(broker_url, mingle=True)

    assert status_from_cli(project)["celery"]["dead"] == 1


def test_a_group_over_two_queues_is_stored_or_refused_whole(make_project):
    project = make_project({"b": {"hard": 1}}, task_publish_retry=False)

    def send():
        group(project.noop.s().set(queue=queue) for queue in "ab").delay()

    send()
    with pytest.raises(QueueSaturated):
        send()

    assert [project.status(queue).depth for queue in "ab"] == [1, 1]


def test_a_database_that_is_sharded_while_it_is_in_use(make_project, server):
    with RedisServer() as single, Proxy(single.port) as proxy:
        project = make_project(broker_url=f"watermarks://{HOST}:{proxy.port}/0")
        project.noop.apply_async(idempotency_key="before")
        proxy.lead_to(server.port)

        sent = [project.noop.apply_async(idempotency_key="after") for _ in range(2)]

        assert [result.duplicate for result in sent] == [False, True]


def test_a_prefix_with_a_hash_tag_keeps_keys_across_queues(make_project, server):
    url = f"watermarks://{HOST}:{server.port}/0"
    project = make_project(broker_url=url, options={"global_keyprefix": "{shop}"})

    sent = [project.noop.apply_async(queue=queue, idempotency_key="k") for queue in "ab"]

    assert [result.duplicate for result in sent] == [False, True]


@pytest.mark.parametrize("broker_url", ["watermarks"], indirect=True)
def test_no_request_has_more_words_than_elasticache_serverless_takes(make_project, server):
    def is_too_long(request):
        return any(int(n) > 3_999 for n in re.findall(rb"\*(\d+)\r\n\$7\r\nEVALSHA", request))

    with Proxy(server.port) as proxy:
        proxy.break_at(is_too_long, "cut request")
        project = make_project(broker_url=f"watermarks://{HOST}:{proxy.port}/0")

        group(project.noop.s() for _ in range(1_500)).delay()

        assert (proxy.dropped, project.status().depth) == (0, 1_500)


def test_a_real_cluster_that_hides_its_slots_points_to_the_rules(make_project):
    with Cluster("--user", "shop", "on", ">x", "~*", "&*", "+@all", "-cluster") as cluster:
        queue = cluster.one_queue_on_each_master()[1]
        project = make_project(broker_url=cluster.url("shop:x@"))

        with pytest.raises(StoreError, match=r"cluster\|slots.*ACL rules"):
            project.noop.apply_async(queue=queue)
