import datetime
import decimal
import json

import pytest
import redis

from devtools.servers import HOST, RedisServer, free_port
from tests.migration.helpers import entry, essence, take, take_names
from tests.support.waiting import wait_for


def test_every_priority_list_of_every_queue_moves_in_order(old, new, migrate, stock_url):
    for n in range(3):
        for priority in (9, 0, 6, 3):
            old.note.apply_async([f"{priority}.{n}"], priority=priority)
    old.note.apply_async(["elsewhere"], queue="rapports {été}")

    report = migrate("--from", stock_url)

    assert [(q["name"], q["moved"]) for q in report["queues"]] == [
        ("celery", 12),
        ("rapports {été}", 1),
    ]
    assert take_names(new) == [f"{p}.{n}" for p in (0, 3, 6, 9) for n in range(3)]
    assert take_names(new, "rapports {été}") == ["elsewhere"]
    assert take(old) == []


@pytest.mark.parametrize(
    "options",
    [
        {"retries": 2, "headers": {"tenant": "ü", "at": datetime.date(2030, 1, 1)}},
        {"serializer": "pickle", "expires": 3600, "time_limit": 5, "priority": 4},
        {"serializer": "msgpack", "compression": "zlib"},
        {"exchange": "orders", "routing_key": "eu.paid", "link": {"task": "noop"}},
    ],
    ids=["headers", "pickle", "compressed", "routed"],
)
def test_a_message_is_the_same_there_and_back(make_project, migrate, client, stock_url, options):
    orders = {"name": "celery", "exchange": ["orders", "topic"], "routing_key": "eu.*"}
    old = make_project(install=False, broker_url=stock_url, task_queues=[orders])
    old.echo.apply_async(["naïve"], **{"routing_key": "eu.new", **options})
    (key,) = client.scan_iter(_type="list")
    client.lpush(key, *client.lrange(key, 0, 0) * 2)
    with old.app.connection_for_write() as connection:
        original = connection.default_channel.basic_get("celery", no_ack=True)
    original.accept = {original.content_type}

    migrate("--from", stock_url)
    with make_project().app.connection_for_write() as connection:
        moved = connection.default_channel.basic_get("celery", no_ack=True)
    moved.accept = original.accept
    migrate("--to", stock_url)

    assert essence(moved) == essence(original)
    assert [essence(message) for message in take(old)] == [essence(original)]


@pytest.mark.parametrize("protocol", [1, 2])
def test_an_eta_waits_in_redis_and_the_old_caller_gets_its_result(
    make_project, new, migrate, stock_url, protocol
):
    old = make_project(install=False, broker_url=stock_url, task_protocol=protocol)
    later = old.note.apply_async(["later"], countdown=3600)
    result = old.echo.delay(decimal.Decimal("1.10"))

    migrate("--from", stock_url)
    new.worker()

    assert result.get(timeout=60) == decimal.Decimal("1.10")
    (scheduled,) = json.loads(new.watermarks("scheduled", "--json").stdout)
    assert scheduled["task_id"] == later.id


def test_it_ignores_the_marks_and_drop_head_spares_what_it_moved(
    make_project, migrate, client, stock_url
):
    bounded = make_project({"*": {"hard": 2, "overflow": "drop-head"}})
    client.lpush("celery", *map(entry, range(5)))

    migrate("--from", stock_url, project=bounded)

    assert bounded.fill() == 0
    assert take_names(bounded) == [0, 1, 2, 3, 4]


MALFORMED = [
    b"",
    b"\xff\xfe\x00",
    b"null",
    b"[1, 2, 3]",
    b"{}",
    b"[" * 100_000,
    entry("cut")[:-20].encode(),
    entry("codec", body_encoding="rot13").encode(),
    entry("padding").replace('"body": "', '"body": "!').encode(),
    b'{"body": 5, "properties": {}}',
    b'{"body": "", "headers": [1], "properties": {}}',
]


def test_a_malformed_entry_is_buried_whole_and_the_rest_go_on(new, migrate, client, stock_url):
    client.lpush("celery", entry("before"), *MALFORMED, entry("after"))

    report = migrate("--from", stock_url)

    assert (report["moved"], report["buried"]) == (2, len(MALFORMED))
    assert take_names(new) == ["before", "after"]
    listed = json.loads(new.watermarks("dead", "list", "--json").stdout)
    assert [letter["reason"] for letter in listed] == ["undecodable"] * len(MALFORMED)
    assert new.watermarks("dead", "replay", "--all", "--yes").exit_code == 0
    assert [message.body for message in take(new)] == MALFORMED


def test_a_dry_run_counts_and_writes_nothing(old, migrate, client, stock_url):
    old.note.apply_async(priority=9)
    old.note.delay()
    changes = client.info("persistence")["rdb_changes_since_last_save"]

    report = migrate("--from", stock_url, "--dry-run", "--include-unacked")

    assert (report["dry_run"], report["moved"]) == (True, 2)
    assert client.info("persistence")["rdb_changes_since_last_save"] == changes


def test_it_leaves_other_queues_and_celerys_own_alone(old, migrate, client, stock_url):
    old.note.apply_async(queue="mine")
    old.note.apply_async(queue="theirs")
    client.sadd("_kombu.binding.reply.celery.pidbox", "x\x06\x16\x06\x16x.reply.celery.pidbox")
    client.lpush("x.reply.celery.pidbox", "a reply")
    client.lpush("no queue", "another program's")
    client.set("celery", "another program's")

    assert [q["name"] for q in migrate("--from", stock_url, "-Q", "mine")["queues"]] == ["mine"]
    assert [q["name"] for q in migrate("--from", stock_url)["queues"]] == ["theirs"]
    assert client.exists("x.reply.celery.pidbox", "no queue", "celery") == 3


def test_stock_options_come_from_the_url_or_the_app(make_project, new, migrate, stock_url):
    options = {"global_keyprefix": "a*:", "sep": ":", "priority_steps": list(range(10))}
    old = make_project(install=False, broker_url=stock_url, options=options)
    old.note.apply_async(["first"], priority=5)

    assert "'a*:'" in migrate("--from", stock_url)["notes"][0]
    refused = new.watermarks("migrate", "--from", f"{stock_url}?global_keyprefix=a*:")
    assert "another `sep`" in refused.output
    assert migrate("--from", f"{stock_url}?global_keyprefix=a*:&sep=:")["moved"] == 1

    old.note.apply_async(["second"], priority=7)
    same = make_project(options=options)
    assert migrate("--from", stock_url, project=same)["moved"] == 1
    assert migrate("--to", stock_url, project=same)["moved"] == 1
    assert take_names(old) == ["second"]


def test_the_source_may_be_another_redis_that_is_full(new, migrate):
    with RedisServer("--requirepass", "s3cret") as other:
        with redis.Redis(HOST, other.port, db=2, password="s3cret") as source:
            source.lpush("celery", *map(entry, range(600)))
            source.config_set("maxmemory", 1)
        migrate("--from", f"redis://:s3cret@{HOST}:{other.port}/2")

    assert take_names(new) == list(range(600))


def test_a_full_target_stops_it_unless_the_move_frees_memory(new, migrate, client, stock_url):
    client.lpush("celery", entry("beside"))
    with RedisServer() as other, redis.Redis(HOST, other.port) as source:
        url = f"redis://{HOST}:{other.port}/0"
        source.lpush("celery", entry("afar"))
        client.config_set("maxmemory", 1)

        migrate("--from", stock_url)
        assert "maxmemory" in new.watermarks("migrate", "--from", url).output
        client.config_set("maxmemory", 0)
        migrate("--from", url)

    assert take_names(new) == ["beside", "afar"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "either --from URL or --to URL"),
        (["--from", "{url}", "--to", "{url}"], "either --from URL or --to URL"),
        (["--from", ""], "must start with redis://"),
        (["--from", "watermarks://:s3cret@{place}"], "must start with redis://"),
        (["--from", "{url}/zero"], "not a number"),
        (["--from", "{url}?priority_steps=high"], "priority_steps"),
        (["--from", "{url}?seperator=:"], "seperator"),
        (["--from", "{url}"], "unavailable"),
        (["--from", "{url}", "--follow"], "unavailable"),
        (["--to", "{url}"], "unavailable"),
        (["--to", "{url}", "--include-unacked"], "goes with --from"),
        (["--from", "{url}", "--follow", "--dry-run"], "cannot go with --follow"),
    ],
)
def test_a_mistake_is_named_and_shows_no_password(new, arguments, said):
    place = f"{HOST}:{free_port()}"
    words = [word.format(url=f"redis://:s3cret@{place}", place=place) for word in arguments]

    result = new.watermarks("migrate", *words)

    assert result.exit_code != 0
    assert said in result.output
    assert "s3cret" not in result.output


def test_a_starting_worker_warns_of_its_own_queues_only(old, new):
    old.note.apply_async(priority=9)
    old.note.apply_async(countdown=3600)
    old.note.apply_async(queue="other")
    with old.app.connection_for_write() as connection:
        connection.default_channel.basic_get("celery")
        worker = new.worker("--queues=celery")

        wait_for(lambda: "watermarks migrate --from" in worker.log(), describe=worker.log)
    assert "cannot receive: 2 for queue 'celery'. " in worker.log()
