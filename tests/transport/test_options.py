import pytest
from kombu import Connection
from kombu.exceptions import OperationalError

from celery_watermarks import ConfigurationError
from celery_watermarks.errors import UnsupportedStore
from celery_watermarks.transport import options
from devtools.servers import HOST


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"watermarks": {"*": {"hrad": 5}}}, "'hrad'.*Did you mean 'hard'"),
        ({"watermarks": {"*": {"soft": 9, "hard": 5}}}, r"soft \(9\) is above hard \(5\)"),
        ({"watermarks": {"*": {"hard": -1}}}, r"\['hard'\] is -1: give a whole number"),
        ({"watermarks": {"*": {"hard": 5, "ceiling": 4}}}, "raise ceiling"),
        ({"watermarks": {"*": {"hard_bytes": "lots"}}}, "'200MB'"),
        ({"watermarks": {"*": {"overflow": "drop"}}}, "one of 'reject-publish'"),
        ({"watermarks": {"hard": 5}}, "names no queue"),
        ({"watermarks": [5]}, "give a dict"),
        ({"watermark": {}}, "Did you mean 'watermarks'"),
        ({"lease_seconds": 0}, "lease_seconds is 0"),
        ({"delivery_limit": "many"}, "delivery_limit is 'many'"),
        ({"queue_order_strategy": "random"}, "one of 'round_robin'"),
    ],
)
def test_a_bad_option_fails_by_name_with_the_remedy(connect, given, says):
    with pytest.raises(ConfigurationError, match=says):
        connect(**given).connect()


def test_a_worker_with_a_bad_option_does_not_start(make_project):
    ran = make_project({"*": {"hrad": 5}}, install=False).celery("worker")

    assert ran.returncode != 0
    assert "Did you mean 'hard'?" in ran.stderr


def test_a_stock_option_without_meaning_warns_once(connect, caplog):
    options._warn_once.cache_clear()

    connect(visibility_timeout=3600).connect()
    connect(visibility_timeout=60).connect()

    assert caplog.text.count("'visibility_timeout' has no effect") == 1


def test_a_newer_store_is_refused(connect, client):
    client.hset("watermarks:{catalog}", "format", 99)

    with pytest.raises(UnsupportedStore, match="Upgrade celery-watermarks"):
        connect().connect()


def test_nothing_shows_the_password(make_project, server, client):
    client.config_set("requirepass", "hunter2")
    url = f"watermarks://:hunter2@{HOST}:{server.port}/0"
    project = make_project(broker_url=url, result_backend=url)
    worker = project.worker()

    stats = project.app.control.inspect(limit=1, timeout=30).stats()
    with pytest.raises(OperationalError) as wrong:
        Connection(url.replace("hunter2", "hunter2x")).ensure_connection(max_retries=0)
    with pytest.raises(ConfigurationError) as malformed:
        Connection(url.replace("hunter2", "hunter2/x")).connect()

    assert worker.name in stats
    shown = [worker.log(), stats, wrong.value, malformed.value, project.app.connection()]
    assert "hunter2" not in repr(shown) + project.celery("report").stdout
