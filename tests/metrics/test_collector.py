import threading

import pytest
from kombu import Queue
from prometheus_client import CollectorRegistry

from celery_watermarks import ConfigurationError, Mailbox, QueueSaturated
from celery_watermarks.metrics import WatermarksCollector
from celery_watermarks.operations import control
from tests.metrics.scraping import Scrape, add_flow_control, fetch, scrape, scraper, start_exporter
from tests.support.burying import bury
from tests.support.waiting import wait_for


def test_an_empty_broker_has_explicit_zeros_and_a_scrape_writes_nothing(make_project, client):
    found = scrape(make_project({"*": {"hard": 5}}))

    assert (found["up"], found["backlog"], found["queue_depth", "celery"]) == (1, 0, 0)
    assert found["buried_total", "celery", "failed"] == 0
    assert found["queue_hard_mark", "celery"] == 5
    assert ("queue_soft_mark", "celery") not in found
    assert client.dbsize() == 0


def test_the_figures_of_a_full_queue_with_no_worker(make_project, client):
    project = make_project({"*": {"soft": 3, "hard": 5}}, options={"node_name": "web-1"})
    bury(project, project.noop.s())
    project.noop.apply_async(countdown=600)
    project.noop.apply_async(queue="mail")
    assert project.fill() == 4
    with project.app.connection() as connection:
        assert Queue("celery")(connection).get()
        found, size = scrape(make_project()), project.status().bytes

    expected = {
        ("queue_depth",): 5,
        ("queue_messages", "ready"): 3,
        ("queue_messages", "leased"): 1,
        ("queue_messages", "scheduled"): 1,
        ("queue_bytes",): size,
        ("queue_soft_mark",): 3,
        ("queue_ceiling",): 10,
        ("queue_saturation_ratio",): 1,
        ("queue_state", "saturated"): 1,
        ("queue_state", "ok"): 0,
        ("queue_consumers",): 0,
        ("queue_unattended",): 3,
        ("accepted_total",): 6,
        ("refused_total",): 1,
        ("exempt_total", "control"): 1,
        ("buried_total", "rejected"): 1,
        ("episodes_total",): 1,
        ("dead_letters", "redis"): 1,
    }
    assert {key: found[(key[0], "celery", *key[1:])] for key in expected} == expected
    assert found["backlog"] == 6
    assert found["queue_oldest_age_seconds", "celery"] > 0
    assert found["node_ingress_bytes_total", "celery", "web-1"] > size
    assert not {"cmdstat_scan", "cmdstat_keys"} & set(client.info("commandstats"))


def test_flow_control_and_runs_are_reported_for_the_foremost_few(make_project):
    project = make_project({"*": {"hard": 1000, "hard_wait": 600, "tenant_hard": 3}})
    for n in range(20):
        project.app.send_task(f'task "{n}"\n', tenant=f"tenant {n}")
    for _ in range(2):
        project.app.send_task("noop", tenant="acme", ordering_key=1)
        project.app.send_task("noop", tenant="acme", unique_key=1)
    add_flow_control(project)

    found = scrape(project)

    expected = {
        ("queue_messages", "blocked"): 1,
        ("queue_hard_wait_seconds",): 600,
        ("queue_tenant_hard_mark",): 3,
        ("merged_total",): 1,
        ("failed_total",): 1,
        ("tenant_depth", "acme"): 3,
        ("tenant_refused_recently", "acme"): 1,
        ("task_depth", "noop"): 3,
        ("task_failures_total", "noop"): 1,
        ("task_run_time_seconds", "99", "noop"): pytest.approx(4, 0.1),
        ("queue_wait_seconds", "50"): pytest.approx(1, 0.1),
        ("throttle_starts_per_second", "crm"): 10,
    }
    assert {key: found[(key[0], "celery", *key[1:])] for key in expected} == expected
    assert (len(found.named("tenant_depth")), len(found.named("task_depth"))) == (5, 10)
    assert (found["paused_tasks"], list(found.named("task_paused_seconds"))) == (1, [("echo",)])


def test_redeliveries_trims_and_what_is_not_enforced(make_project):
    project = make_project({"*": {"hard": 1, "enforce": False, "max_dead": 1}})
    bury(project, project.noop.s(), project.noop.s())
    for _ in range(3):
        project.noop.delay()
    with project.app.connection() as connection:
        Queue("celery")(connection).get().requeue()
    control.pause(project.app, "celery")
    control.override(project.app, "*", {"soft": 1}, 600)

    found = scrape(project)

    assert found["would_refuse_total", "celery"] == 2
    assert found["redelivered_total", "celery"] == 1
    assert found["dead_letters_trimmed_total", "celery", "work"] == 1
    flags = ("enforced", "paused", "overridden", "unattended")
    assert [found[f"queue_{flag}", "celery"] for flag in flags] == [0, 1, 1, 0]


def test_mailboxes_are_queues_and_those_for_replies_are_folded(make_project):
    project = make_project({"mailbox:*": {"hard": 1}})
    for name in ("orders", "anonymous-replies.1", "replies.web-1"):
        Mailbox(project.app, name).send(b"")
    with pytest.raises(QueueSaturated):
        Mailbox(project.app, "orders").send(b"")

    found = scrape(project)

    assert found.named("queue_depth") == {
        ("celery",): 0,
        ("mailbox:orders",): 1,
        ("mailbox:other",): 2,
    }
    assert found["refused_total", "mailbox:orders"] == 1
    assert found["mailbox_stalls_total", "mailbox:orders"] == 0
    assert found["queue_unattended", "mailbox:orders"] == 0


def test_names_stay_text(make_project):
    name = 'a"} 1\nup{\\é'
    project = make_project(options={"node_name": name})
    project.noop.apply_async(queue=name)
    project.app.pool.connection.transport.link.store.catalog.register("\udc80")

    found = scrape(project)

    assert found["queue_depth", name] == 1
    assert found["queue_depth", "\\udc80"] == 0
    assert found["node_ingress_bytes_total", name, name] > 0


def test_a_redis_that_hangs_gives_up_0_and_no_pile_of_threads(make_project, server, caplog):
    project = make_project()
    project.noop.delay()
    read, before = scraper(project, timeout=0.1), set(threading.enumerate())
    server.freeze()

    assert [read() for _ in range(3)] == [{"up": 0}] * 3

    assert len(set(threading.enumerate()) - before) == 1
    assert caplog.text.count("Cannot read the metrics in Redis") == 1
    server.thaw()
    wait_for(lambda: read().get("backlog") == 1)


def test_a_wrong_setting_gives_up_0_and_a_wrong_argument_an_error(make_project):
    assert scrape(make_project({"*": {"hrad": 1}})) == {"up": 0}
    with pytest.raises(ConfigurationError, match="a Celery app"):
        WatermarksCollector("shop")


def test_the_exporter_follows_a_drain_and_outlives_redis(make_project, server):
    project = make_project()
    for _ in range(3):
        project.noop.delay()
    exporter, url = start_exporter(project)
    assert Scrape(fetch(url))["backlog"] == 3

    worker = project.worker()
    project.wait_until_drained()
    found = Scrape(fetch(url))
    assert (found["backlog"], found["acknowledged_total", "celery"]) == (0, 3)
    assert found["queue_consumers", "celery"] == 1
    worker.kill()
    wait_for(lambda: Scrape(fetch(url))["queue_consumers", "celery"] == 0)

    server.kill()
    assert Scrape(fetch(url)) == {"up": 0}
    server.start()
    assert Scrape(fetch(url))["up"] == 1
    assert exporter.stop() == 0


def test_a_port_in_use_is_one_line(make_project, server):
    result = make_project().watermarks("exporter", "--port", str(server.port))
    assert result.exit_code == 1
    assert result.stderr.count("\n") == 1
    assert "Change --port" in result.stderr


def test_consumers_in_another_database_of_the_same_redis_are_not_counted(make_project, broker_url):
    project, neighbour = make_project(), make_project(broker_url=broker_url[:-1] + "1")
    with neighbour.app.connection() as connection, connection.Consumer([Queue("celery")]):
        counts = [scrape(one)["queue_consumers", "celery"] for one in (project, neighbour)]
    assert counts == [0, 1]


def test_a_scrape_can_ask_for_any_metric_by_name(make_project):
    project, registry = make_project({"*": {"hard": 5}}), CollectorRegistry()
    project.noop.delay()
    registry.register(WatermarksCollector(project.app))
    names = {sample.name for family in registry.collect() for sample in family.samples}

    for name in names:
        found = registry.restricted_registry([name]).collect()
        assert {sample.name for family in found for sample in family.samples} == {name}
    assert "celery_watermarks_accepted_total" in names
