"""What ships for Prometheus, Grafana and KEDA, against Prometheus's own programs."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
import yaml

from celery_watermarks.outbox import Backlog, storage
from devtools import REPOSITORY
from devtools.processes import end, spawn
from devtools.servers import HOST, free_port
from tests.metrics.scraping import add_flow_control, fetch, serving
from tests.support.waiting import wait_for

CASES = Path(__file__).with_name("alert_cases.yml")
MANUAL = REPOSITORY / "docs" / "metrics.md"
METRIC = re.compile(r"celery_watermarks_\w+")


class StuckOutbox:
    """Stands in for Django, whose own figures tests/django_app/test_metrics.py checks."""

    def backlog(self, app):
        return Backlog(pending=3, paced=1, oldest_age=400)

    def release_connections(self):
        pass


@pytest.fixture
def project(make_project, monkeypatch):
    marks = {"soft": 2, "hard": 3, "hard_bytes": "1MB", "soft_wait": 600, "hard_wait": 900}
    project = make_project({"*": marks})
    project.app.send_task("noop", tenant="acme")
    project.fill()
    add_flow_control(project)
    monkeypatch.setattr(storage, "_storage", StuckOutbox())
    return project


@pytest.fixture
def rules(project, tmp_path):
    path = tmp_path / "alerts.yml"
    path.write_text(project.watermarks("exporter", "--print", "alerts").stdout)
    return path


def test_every_alert_fires_when_it_should(promtool, rules):
    cases = shutil.copy(CASES, rules.parent)
    run = subprocess.run([promtool, "test", "rules", cases], capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr
    for rule in yaml.safe_load(rules.read_text())["groups"][0]["rules"]:
        assert f'"{rule["alert"]}"' in CASES.read_text()
        assert f"`{rule['alert']}`" in MANUAL.read_text()


def test_a_scrape_passes_promtool_and_has_what_the_rules_and_the_manual_name(
    project, promtool, rules
):
    with serving(project) as url:
        text = fetch(url)
    check = [promtool, "check", "metrics"]
    run = subprocess.run(check, input=text, capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr
    exported = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    dashboard = project.watermarks("exporter", "--print", "dashboard").stdout
    assert set(METRIC.findall(rules.read_text() + dashboard)) <= exported
    for name in exported:
        assert f"`{name.removeprefix('celery_watermarks_')}`" in MANUAL.read_text()


@pytest.fixture
def ask(prometheus, project, rules, tmp_path):
    """Asks the API of a Prometheus that scrapes the project and evaluates the rules."""
    with serving(project) as url:
        job = {"job_name": "shop", "static_configs": [{"targets": [urlsplit(url).netloc]}]}
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(rules)],
            "scrape_configs": [job],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
        log, port = tmp_path / "prometheus.log", free_port()
        with log.open("wb") as output:
            listen = f"--web.listen-address={HOST}:{port}"
            process = spawn([prometheus, listen], cwd=tmp_path, stdout=output, stderr=output)
        try:
            wait_for(lambda: "ready to receive" in log.read_text(), describe=log.read_text)
            api = f"http://{HOST}:{port}/api/v1"
            yield lambda path, **query: json.loads(fetch(f"{api}/{path}?{urlencode(query)}"))[
                "data"
            ]
        finally:
            end(process)


def test_every_query_has_an_answer_in_a_real_prometheus(project, ask):
    dashboard = json.loads(project.watermarks("exporter", "--print", "dashboard").stdout)
    variables = {"$job": "shop", "$queue": ".*", "$__rate_interval": "5m"}

    def filled(query):
        return re.sub(r"\$\w+", lambda variable: variables[variable[0]], query)

    def values(query):
        answer = wait_for(
            lambda: ask("query", query=filled(query))["result"], describe=lambda: query
        )
        return [float(series["value"][1]) for series in answer]

    answers = {
        panel["title"]: [values(target["expr"]) for target in panel["targets"]]
        for panel in dashboard["panels"]
        # It needs workers that are busy.
        if panel["title"] != "Expected wait and marks"
    }

    assert answers["Depth and marks"] == [[3], [2], [3]]
    assert answers["Deepest tenants"] == [[1]]
    assert answers["Outbox rows"] == [[3], [1]]
    choices = [
        ask(f"label/{label}/values", **{"match[]": filled(selector)})
        for variable in dashboard["templating"]["list"]
        for selector, label in re.findall(r"label_values\((.*), (\w+)\)", variable["query"])
    ]
    assert choices == [["shop"], ["celery"]]
    recipe = yaml.safe_load(
        re.search(r"```yaml\n(apiVersion: keda.*?)```", MANUAL.read_text(), re.S)[1]
    )
    assert values(recipe["spec"]["triggers"][0]["metadata"]["query"]) == [3]
    names = ("SoftMark", "Saturated", "NoConsumer", "OutboxStuck", "TenantRefused")
    expected = {f"Watermarks{name}" for name in names}
    wait_for(lambda: {one["labels"]["alertname"] for one in ask("alerts")["alerts"]} == expected)
