"""What reads every master, or spans several slots."""

import json
from contextlib import ExitStack

import pytest
from kombu import Queue

from celery_watermarks import apps
from celery_watermarks.operations import control
from celery_watermarks.operations.history import history
from celery_watermarks.operations.leases import leases, release
from celery_watermarks.operations.tasks import task_statuses
from celery_watermarks.store import catalog
from celery_watermarks.store.redis.server import command
from tests.metrics.scraping import scrape
from tests.support.groups import MASTER_NAME, Cluster, SentinelGroup

QUEUES = [f"job-{n}" for n in range(8)]


@pytest.mark.parametrize(
    "start", [Cluster, lambda: SentinelGroup(sentinels=1)], ids=["cluster", "sentinel"]
)
def test_orders_scrapes_and_retirement(start, make_project, monkeypatch):
    monkeypatch.setattr(catalog, "MOST_NAMED", 0)
    with start() as group, ExitStack() as stack:
        is_cluster = isinstance(group, Cluster)
        options = {} if is_cluster else {"master_name": MASTER_NAME}
        project = make_project({"job-*": {"hard": 9}}, options=options, broker_url=group.url())
        store = apps.link_of(project.app).store
        control.override(project.app, "job-*", {"hard": 1}, 600)
        assert [project.fill(queue) for queue in QUEUES] == [1] * 8
        control.pause(project.app, "job-0")
        past = history(project.app, "job-3")
        assert (sum(point.refused for point in past.points), len(past.overrides)) == (1, 1)
        assert [task.depth for task in task_statuses(project.app)] == [1] * 8
        with project.app.connection() as connection:
            assert Queue("job-2")(connection).get()
            assert release(project.app, "job-2", leases(project.app, "job-2")[0].id)
        for _ in range(4):
            connection = stack.enter_context(project.app.connection())
            stack.enter_context(connection.Consumer([Queue("job-1")]))

        for queue in QUEUES:
            store.queues.purge(queue)
            store.session.server.run(command("DEL", store.keys.part(queue, "recent")))
        due = [word for queue in QUEUES for word in (1, queue)]
        store.session.server.run(command("ZADD", store.keys.reviews, *due))
        project.noop.apply_async(queue="new")

        found = scrape(project)
        assert store.catalog.queues() == ["job-0", "job-1", "new"]
        names = ("accepted_total", "queue_consumers", "queue_paused")
        assert [found[name, "job-*"] for name in names] == [8, 4, 1]


def test_doctor_weighs_each_master_against_its_own_queues(make_project):
    with Cluster("--maxmemory", "25000000") as cluster:
        project = make_project({"job-*": {"hard_bytes": "30MB"}}, broker_url=cluster.url())
        project.noop.apply_async(queue="job-0")
        holder = cluster.master_of("job-0")
        evicting = next(master for master in cluster.masters if master is not holder)
        cluster.ask(evicting, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")

        findings = json.loads(project.watermarks("doctor", "--json").stdout)["findings"]

    for check, master in (("memory", holder), ("eviction", evicting)):
        (problem,) = [finding["problem"] for finding in findings if finding["check"] == check]
        assert f":{master.port} " in problem
