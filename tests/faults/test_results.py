import pytest
import redis
from celery import group

from devtools.proxy import Proxy
from devtools.servers import HOST, RedisServer
from tests.support.waiting import PATIENCE, wait_for


@pytest.mark.parametrize("scheme", ["watermarks", "redis"])
def test_a_result_stored_while_its_waiter_reconnects_is_heard(make_project, monkeypatch, scheme):
    with RedisServer() as server, redis.Redis(HOST, server.port) as client:
        project = make_project(result_backend=f"{scheme}://{HOST}:{server.port}")
        backend = project.app.backend
        result = project.add.delay(1, 2)
        new_subscriber = backend.client.pubsub

        def let_the_task_finish_first(**options):
            project.worker()
            wait_for(lambda: client.exists(backend.get_key_for_task(result.id)))
            return new_subscriber(**options)

        monkeypatch.setattr(backend.client, "pubsub", let_the_task_finish_first)
        wait_for(lambda: client.client_kill_filter(_type="pubsub"))

        assert result.get(PATIENCE) == 3


@pytest.mark.parametrize(("grouped", "read"), [(False, "get"), (True, "mget")])
def test_a_result_stored_between_the_read_and_a_late_subscription_is_heard(
    make_project, monkeypatch, grouped, read
):
    with RedisServer() as server, Proxy(server.port) as proxy:
        project = make_project(result_backend=f"redis://{HOST}:{proxy.port}")
        client = project.app.backend.client
        proxy.break_at(lambda data: b"SUBSCRIBE" in data, "delay request")
        task = project.add.s(1, 2)
        result = (group([task]) if grouped else task).delay()
        wait_for(lambda: proxy.dropped)
        read_keys = getattr(client, read)

        def let_the_task_finish_next(keys):
            monkeypatch.setattr(client, read, read_keys)
            nothing_yet = read_keys(keys)
            project.worker()
            wait_for(lambda: client.keys("celery-task-meta-*"))
            proxy.deliver_delayed()
            return nothing_yet

        monkeypatch.setattr(client, read, let_the_task_finish_next)

        assert result.get(PATIENCE) == ([3] if grouped else 3)


def test_a_wait_outlives_a_cut_of_its_second_read(make_project):
    with RedisServer() as server, Proxy(server.port) as proxy:
        project = make_project(result_backend=f"redis://{HOST}:{proxy.port}")
        result = project.add.delay(1, 2)
        proxy.drop_reply_to(b"MGET", before_cut=project.worker)

        assert result.get(PATIENCE) == 3
        assert proxy.dropped == 1
