import json

import pytest

from tests.migration.helpers import entry, take_names
from tests.support.waiting import wait_for


def hold(client, name, taken_at, exchange="", routing_key="celery"):
    client.hset("unacked", name, json.dumps([json.loads(entry(name)), exchange, routing_key]))
    client.zadd("unacked_index", {name: taken_at})


@pytest.mark.parametrize("remote_control", [True, False])
def test_they_move_only_when_asked_and_once_the_workers_have_stopped(
    make_project, new, migrate, client, stock_url, remote_control
):
    settings = {"task_acks_late": True, "worker_enable_remote_control": remote_control}
    old = make_project(install=False, broker_url=stock_url, **settings)
    old.note.apply_async(["later"], countdown=3600)
    old.hold.delay("running")
    worker = old.worker(pool="threads")
    wait_for(lambda: client.hlen("unacked") == 2)

    report = migrate("--from", stock_url)
    assert (report["moved"], report["left"]) == (0, 2)
    refused = new.watermarks("migrate", "--from", stock_url, "--include-unacked")
    assert "Stock workers are still connected" in refused.output
    assert client.hlen("unacked") == 2

    worker.kill()
    wait_for(lambda: all(one["cmd"] != "brpop" for one in client.client_list()))
    assert migrate("--from", stock_url, "--include-unacked", "--dry-run")["moved"] == 2
    assert migrate("--from", stock_url, "--include-unacked")["moved"] == 2

    assert not client.exists("unacked", "unacked_index")
    assert new.status().scheduled == 1
    assert take_names(new) == ["running"]
    assert "ERROR" not in worker.log()


def test_a_worker_that_is_finishing_its_last_task_has_not_stopped(
    make_project, new, ledger, stock_url
):
    old = make_project(install=False, broker_url=stock_url, task_acks_late=True)
    old.hold.delay()
    worker = old.worker(pool="prefork", concurrency=1)
    wait_for(lambda: ledger.count("started"))
    worker.popen.terminate()
    wait_for(lambda: not old.app.control.ping(timeout=0.5))

    refused = new.watermarks("migrate", "--from", stock_url, "--include-unacked")

    assert "Stock workers are still connected" in refused.output


def test_they_go_before_the_backlog_in_the_order_taken(new, migrate, client, stock_url):
    client.lpush("celery", entry("waiting"))
    for n in range(250):
        hold(client, str(n), n)

    migrate("--from", stock_url, "--include-unacked")

    assert take_names(new) == [*map(str, range(250)), "waiting"]


def test_each_follows_its_binding_or_is_buried(make_project, new, migrate, client, stock_url):
    queues = [
        {"name": "eu", "exchange": ["orders", "topic"], "routing_key": "eu.#"},
        {"name": "us", "exchange": ["orders", "topic"], "routing_key": "us.#"},
    ]
    old = make_project(install=False, broker_url=stock_url, task_queues=queues)
    with old.app.connection_for_write() as connection:
        for queue in old.app.amqp.queues.values():
            queue(connection).declare()
    hold(client, "paris", 1, "orders", "eu.fr.paid")
    hold(client, "tokyo", 2, "orders", "jp.paid")
    hold(client, "unbound", 3, "", "never declared")
    client.hset("unacked", "broken", "{")

    assert migrate("--from", stock_url, "--include-unacked", "-Q", "us")["moved"] == 0
    report = migrate("--from", stock_url, "--include-unacked")

    assert (report["moved"], report["buried"], report["left"]) == (2, 2, 0)
    assert take_names(new, "eu") == ["paris"]
    assert take_names(new, "never declared") == ["unbound"]
    new.watermarks("dead", "replay", "--reason", "rejected", "--to", "us", "--yes")
    assert take_names(new, "us") == ["tokyo"]
