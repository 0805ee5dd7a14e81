import json
from contextlib import contextmanager, suppress
from urllib.request import urlopen

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.parser import text_string_to_metric_families

from celery_watermarks import QueueSaturated, apps
from celery_watermarks.metrics import WatermarksCollector
from celery_watermarks.operations import control
from celery_watermarks.records import Allowance
from celery_watermarks.store.facts import reports
from devtools.servers import HOST


class Scrape(dict):
    """`scrape["exempt_total", "celery", "control"]`: the queue, then any other label."""

    def __init__(self, text):
        for family in text_string_to_metric_families(text):
            for name, labels, value, *_ in family.samples:
                others = dict(labels)
                queue = [others.pop("queue")] if "queue" in others else []
                name = name.removeprefix("celery_watermarks_")
                key = (name, *queue, *others.values()) if labels else name
                assert key not in self
                self[key] = value

    def named(self, name):
        return {key[1:]: value for key, value in self.items() if key[0] == name}


def add_flow_control(project):
    """Gives a full default queue a refused tenant, a throttle, a paused task and some runs."""
    store = apps.link_of(project.app).store
    with suppress(QueueSaturated):
        project.app.send_task("noop", tenant="acme")
    store.throttles.declare("celery", {"crm": Allowance(10, 2)}, ["crm"], 1)
    control.pause_task(project.app, "echo")
    runs = reports.Runs(["succeeded", "failed"], [1, 1], [4, 4])
    reports.send(store.session, "worker", {"celery": reports.Report({"noop": runs})})


def _registry_of(project, timeout=60):
    registry = CollectorRegistry()
    registry.register(WatermarksCollector(project.app, timeout))
    return registry


@contextmanager
def serving(project):
    """The collector in a registry of the user's. Gives its URL."""
    server, _ = start_http_server(0, HOST, _registry_of(project))
    with server:
        try:
            yield f"http://{HOST}:{server.server_port}/metrics"
        finally:
            server.shutdown()


def scraper(project, **options):
    registry = _registry_of(project, **options)
    return lambda: Scrape(generate_latest(registry).decode())


def scrape(project):
    return scraper(project)()


def start_exporter(project):
    """Returns the process and its URL."""
    exporter = project.start_celery("watermarks", "exporter", "--port", "0", "--json")
    exporter.wait_for_log("/metrics")
    return exporter, json.loads(exporter.log().splitlines()[-1])["url"]


def fetch(url):
    with urlopen(url, timeout=60) as response:
        return response.read().decode()
