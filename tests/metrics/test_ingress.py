import math
import time

import pytest
from kombu import Queue

from celery_watermarks import apps
from celery_watermarks.records import Outgoing, Producer
from celery_watermarks.store.publishing import Publishing
from celery_watermarks.store.tallies import INFLOW, LATELY
from tests.metrics.scraping import scrape
from tests.support.waiting import wait_for


def send_from(project, node, size, tau=60):
    store = apps.link_of(project.app).store
    publishing = Publishing(store.session, store.catalog, 60, producer=Producer(node, tau))
    publishing.publish([Outgoing("celery", f"{node}-{time.time_ns()}", "", b"x" * (size - 1))])


def age(project, client, seconds):
    """As if the queue's sends had been that much earlier."""
    meta = apps.link_of(project.app).store.keys.part("celery", "meta")
    for field, packed in client.hgetall(meta).items():
        layout = INFLOW if field == b"ingress" else field.startswith(b"lately:") and LATELY
        if layout:
            *figures, at = layout.unpack(packed)
            client.hset(meta, field, layout.pack(*figures, at - seconds * 1000))
    client.hincrby(meta, "ingress_since", -seconds * 1000)


@pytest.mark.parametrize("tau", [600, 6000])
def test_the_rate_is_a_leaky_integrator(make_project, client, tau):
    project = make_project(options={"ingress_tau_seconds": tau})
    for _ in range(21):
        project.noop.delay("x" * 100_000)
        # As that much time would have.
        apps.link_of(project.app).store.publishing._passes.clear()
        age(project, client, tau // 2)
    status = project.status()
    size = status.bytes / 21

    level = sum(size * math.exp(-n / 2) for n in range(1, 22))
    assert status.ingress_byte_rate == pytest.approx(level / tau, rel=0.1)
    assert status.counters["ingress_bytes"] == status.bytes


def test_a_steady_flow_reads_true_from_its_start_and_tells_when_it_is_full(make_project, client):
    project = make_project({"*": {"hard": 1100}}, options={"ingress_tau_seconds": 3600})
    for _ in range(100):
        project.noop.delay()
    age(project, client, 200)

    status = project.status()

    assert status.ingress_rate == pytest.approx(0.5, rel=0.25)
    assert status.full_in == pytest.approx(1000 / status.ingress_rate, abs=0.1)
    assert status.empty_in is None


def test_a_byte_mark_can_be_the_nearer(make_project):
    project = make_project({"*": {"hard": 10**6, "hard_bytes": 10_000}})
    send_from(project, "web", 1000)
    status = project.status()
    assert status.saturation == 0.1
    assert status.full_in == pytest.approx(9000 / status.ingress_byte_rate, abs=0.1)


def test_a_draining_queue_tells_when_it_is_empty(make_project, client):
    project = make_project({"*": {"hard": 100}})
    for _ in range(30):
        project.noop.delay()
    age(project, client, 3600)
    with project.app.connection() as connection:
        for _ in range(10):
            Queue("celery")(connection).get().ack()

    status = project.status()

    assert status.empty_in == pytest.approx(20 / status.drain_rate, abs=0.1)
    assert status.full_in is None


def test_a_queue_in_which_nothing_waits_is_not_filling(make_project):
    project = make_project({"*": {"hard": 100}})
    for _ in range(30):
        project.noop.delay()
    assert project.status().full_in

    project.app.control.purge()

    assert project.status().ingress_rate > project.status().drain_rate
    assert project.status().full_in is None


def test_producers_are_listed_busiest_first(make_project):
    project = make_project()
    for node, size in (("quiet", 100), ("flood", 9000), ("quiet", 100)):
        send_from(project, node, size)

    producers = project.status().producers

    assert [(one.node, one.total_bytes) for one in producers] == [("flood", 9000), ("quiet", 200)]


@pytest.mark.parametrize("hosts", [200, pytest.param(10_000, marks=pytest.mark.long)])
def test_many_hosts_fold_into_other_and_a_late_flood_is_still_named(make_project, hosts):
    project = make_project()
    for n in range(hosts):
        send_from(project, f"pod-{n}", 100)

    def flood_is_named():
        send_from(project, "flood", 10_000)
        return "flood" in [one.node for one in project.status().producers[:2]]

    wait_for(flood_is_named)
    found = scrape(project)
    assert len(found.named("node_ingress_bytes_total")) == 65
    assert found["node_ingress_bytes_total", "celery", "other"] > 100 * hosts / 2
    assert found["ingress_bytes_total", "celery"] == project.status().bytes
