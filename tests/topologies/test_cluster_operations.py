"""The commands and the metrics, with queues on every master."""

import json
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from devtools.servers import HOST, free_port
from tests.support.waiting import PATIENCE, wait_for


@pytest.fixture
def project(make_project, cluster):
    return make_project({"*": {"hard": 10}}, broker_url=cluster.url())


def command(project, *arguments):
    done = project.celery("watermarks", *arguments, "--json")
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def test_limits_pauses_and_dead_letters(project, queues):
    for queue in queues:
        project.fail.apply_async(queue=queue)
    worker = project.worker("--queues", ",".join(queues))
    for queue in queues:
        project.wait_until_drained(queue)
    assert sorted(letter["queue"] for letter in command(project, "dead", "list")) == sorted(queues)
    worker.stop()

    command(project, "dead", "replay", "--all", "--yes")
    command(project, "set", "*", "--hard", "3")

    assert [project.fill(queue) for queue in queues] == [2, 2, 2]
    command(project, "pause", queues[1])
    project.worker("--queues", ",".join(queues))
    project.wait_until_drained(queues[0])
    project.wait_until_drained(queues[2])
    assert len(command(project, "peek", queues[1])) == 3


def test_doctor_examines_every_master(project, cluster):
    last = cluster.masters[-1]
    cluster.ask(last, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "1gb")
    try:
        findings = command(project, "doctor")["findings"]
    finally:
        cluster.ask(last, "CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", 0)

    (eviction,) = [finding for finding in findings if "allkeys-lru" in finding["problem"]]
    assert f"{HOST}:{last.port}" in eviction["problem"]


def test_the_exporter_sees_every_master(project, queues):
    for number, queue in enumerate(queues, 1):
        for _ in range(number):
            project.noop.apply_async(queue=queue, countdown=600)
    project.worker("--queues", ",".join(queues))
    port = free_port()
    exporter = project.start_celery("watermarks", "exporter", "--port", str(port))
    wait_for(lambda: "Serving" in exporter.log(), describe=exporter.log)

    with urlopen(f"http://{HOST}:{port}/metrics", timeout=PATIENCE) as page:
        families = list(text_string_to_metric_families(page.read().decode()))

    def values(ending):
        samples = [s for family in families for s in family.samples if s.name.endswith(ending)]
        return [next(s.value for s in samples if s.labels["queue"] == queue) for queue in queues]

    assert values("_depth") == [1, 2, 3]
    assert values("_consumers") == [1, 1, 1]
