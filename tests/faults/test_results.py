import pytest
import redis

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
