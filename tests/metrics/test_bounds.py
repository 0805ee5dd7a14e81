"""Short-lived names must not grow Prometheus or Redis, nor make a counter go backwards."""

import re
from itertools import count

import pytest
from kombu import Queue

from celery_watermarks import apps
from celery_watermarks.operations import control
from celery_watermarks.store import catalog
from celery_watermarks.store.registry import MOST_NAMED
from tests.metrics.scraping import scrape
from tests.support.burying import bury


@pytest.fixture
def project(make_project, monkeypatch):
    """Only its first two queues have series of their own."""
    monkeypatch.setattr(catalog, "MOST_NAMED", 2)
    project = make_project({"*": {"hard": 9}, "job-*": {"hard": 5}}, task_ignore_result=True)
    use(project, "celery", "first")
    return project


def store_of(project):
    return apps.link_of(project.app).store


def use(project, *queues):
    """Send a task to each, and acknowledge it."""
    with project.app.connection() as connection:
        for queue in queues:
            project.noop.apply_async(queue=queue)
            Queue(queue)(connection).get().ack()


def let_time_pass(project, client, but=()):
    """Every review is due, and every publish's id has been remembered long enough."""
    keys = store_of(project).keys
    kept = [keys.part(queue, "recent") for queue in but]
    for key in (keys.reviews, *client.scan_iter("*:recent", 10_000)):
        if key not in kept:
            client.zadd(key, dict.fromkeys(client.zrange(key, 0, -1), 1))


def accepted(project):
    return {label: total for (label,), total in scrape(project).named("accepted_total").items()}


def test_later_queues_fold_into_their_pattern_or_other(project):
    for queue in ("job-1", "job-2", "job-2", "stray"):
        project.noop.apply_async(queue=queue)

    found = scrape(project)

    assert found.named("queue_depth") == {
        ("celery",): 0,
        ("first",): 0,
        ("job-*",): 3,
        ("other",): 1,
    }
    assert found["backlog"] == 4
    assert found["queue_saturation_ratio", "job-*"] == 0.4
    assert ("queue_hard_mark", "other") not in found


def test_idle_queues_leave_no_key_and_keep_their_counts(project, client):
    use(project, "job-1", "job-2", "stray")
    let_time_pass(project, client)

    use(project, "job-3")

    assert store_of(project).catalog.queues() == ["job-3"]
    assert not [key for key in client.scan_iter() if b"job-1" in key or b"stray" in key]
    assert accepted(project) == {"celery": 1, "first": 1, "job-*": 3, "other": 1}
    use(project, "first", "job-1")
    assert accepted(project) == {"celery": 1, "first": 2, "job-*": 4, "other": 1}
    assert project.fill("job-2") == 5


def test_a_queue_that_has_any_use_is_kept(project, client):
    project.noop.apply_async(queue="ready")
    project.noop.apply_async(queue="scheduled", countdown=600)
    bury(project, project.noop.s().set(queue="dead"))
    use(project, "paused", "remembering", "migrated")
    control.pause(project.app, "paused")
    client.hset(store_of(project).keys.part("migrated", "meta"), "adopted:stock", 1)
    with project.app.connection() as connection, connection.Consumer([Queue("consumed")]):
        let_time_pass(project, client, but=["remembering"])
        use(project, "new")

    kept = "consumed dead migrated new paused ready remembering scheduled"
    assert store_of(project).catalog.queues() == kept.split()


def test_nothing_is_retired_while_there_are_few_queues(make_project, client):
    project = make_project()
    use(project, "weekly")
    let_time_pass(project, client)
    use(project, "new")
    assert store_of(project).catalog.queues() == ["new", "weekly"]


def test_a_place_among_the_named_is_free_again_after_a_day(project, client):
    store_of(project).queues.delete("first")
    use(project, "too-soon")
    client.zadd(store_of(project).keys.named("first"), {"first": 1}, xx=True)
    use(project, "later")
    assert accepted(project) == {"celery": 1, "later": 1, "other": 1}


def test_a_pattern_of_its_name_unfolds_a_queue(project, make_project):
    use(project, "stray", "stray")
    use(make_project({"stray": {}}), "celery", "stray")
    assert accepted(project) == {"celery": 2, "first": 1, "other": 2, "stray": 3}


def retire(project, monkeypatch, step, action):
    """Retire what is due, and do `action` before the round trip of this number."""
    store, trips = store_of(project), count()
    run = store.session.server._run

    def run_after_action(*arguments):
        if next(trips) == step:
            action()
        return run(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(store.session.server, "_run", run_after_action)
        store.catalog.registry.retire_some()
    assert next(trips) > step


@pytest.mark.parametrize("step", range(7))
def test_a_send_at_any_step_of_a_retirement_is_kept_and_counted(project, client, monkeypatch, step):
    def send():
        project.noop.apply_async(queue="job-1")
        assert accepted(project)["job-*"] == 2

    use(project, "job-1")
    let_time_pass(project, client)

    retire(project, monkeypatch, step, send)

    assert accepted(project)["job-*"] == 2
    assert scrape(project)["backlog"] == 1


@pytest.mark.parametrize("step", range(6))
def test_a_retirement_that_dies_at_any_step_is_finished_later(project, client, monkeypatch, step):
    def die():
        raise KeyboardInterrupt

    use(project, "job-1")
    let_time_pass(project, client)
    with pytest.raises(KeyboardInterrupt):
        retire(project, monkeypatch, step, die)
    assert accepted(project)["job-*"] == 1

    let_time_pass(project, client)
    store_of(project).catalog.registry.retire_some()

    assert accepted(project)["job-*"] == 1
    assert not client.keys("*{q:*")


def test_a_queue_retired_during_a_scrape_is_counted_once(project, client, monkeypatch):
    use(project, "job-1")
    let_time_pass(project, client)
    registry = store_of(project).catalog.registry
    read = registry.read_tallies
    monkeypatch.setattr(registry, "read_tallies", lambda: registry.retire_some() or read())
    assert accepted(project)["job-*"] == 1
    assert registry.queues() == []


def test_spreading_limits_does_not_bring_a_retired_queue_back_unlisted(project, monkeypatch):
    store = store_of(project)
    with monkeypatch.context() as patch:
        patch.setattr(store.catalog, "queues", lambda: ["gone"])
        control.override(project.app, "*", {"hard": 2}, 600)
    with project.app.connection() as connection:
        connection.Producer().publish({}, "gone")
    assert "gone" in store.catalog.queues()


@pytest.mark.long
@pytest.mark.timeout(900)
def test_ten_thousand_short_lived_queues(make_project, client):
    project = make_project({"job-*": {"hard": 5}}, task_ignore_result=True)
    for start in range(0, 10_000, 500):
        use(project, *(f"job-{n}" for n in range(start, start + 500)))
        let_time_pass(project, client)

    found = accepted(project)
    assert sum(found.values()) == 10_000
    assert len(found) == MOST_NAMED + 2
    kept = {int(n) for key in client.scan_iter(count=1000) for n in re.findall(rb"job-(\d+)", key)}
    assert kept == set(range(9_500, 10_000))
    assert sum(b"job-" not in key for key in client.scan_iter(count=1000)) < 10
