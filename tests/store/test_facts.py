"""The facts of an incident, in the store: history, refusals, runs, and depth by task."""

import time

import pytest

from celery_watermarks import QueueSaturated
from celery_watermarks.facts import Portion, Refused
from celery_watermarks.records import Death
from celery_watermarks.store import leasing, scripts
from celery_watermarks.store.facts import history, reports, tasks
from celery_watermarks.store.facts.history import DAY, HOUR, MINUTE, WEEK
from celery_watermarks.store.facts.reports import Report, Runs
from tests.store.flowing import QUEUE, throttle

FACTS = {"history", "runs", "holders"}


@pytest.fixture
def clock(client, monkeypatch):
    """`clock(seconds)` moves the scripts' time on. It starts a second into an hour."""
    expand, key = scripts._expand, "the time"
    asks, reads = "redis.call('TIME')", f"{{ redis.call('GET', '{key}'), 0 }}"
    monkeypatch.setattr(scripts, "_expand", lambda *given: expand(*given).replace(asks, reads))
    scripts.script.cache_clear()
    client.set(key, (int(time.time()) // HOUR + 1) * HOUR + 1)
    yield lambda seconds: client.incrby(key, seconds)
    scripts.script.cache_clear()


def past(queue, seconds=HOUR):
    return history.read(queue.store.session, QUEUE, seconds)


def drain(queue, most=100):
    claim = queue.ask(most)
    queue.store.leasing.settle(map(leasing.acknowledgement, claim.leases))


def report(queue, task="t", outcome="succeeded", waits=(1,), run_time=0.1):
    runs = Runs([outcome] * len(waits), list(waits), [run_time] * len(waits))
    reports.send(queue.store.session, "worker", {QUEUE: Report({task: runs})})


def task_statuses(queue):
    return {one.name: one for one in tasks.statuses(queue.store.session, [queue.status()])}


def test_history_has_each_minute_with_only_producers_and_then_only_workers(clock, flowing):
    queue = flowing(hard=5)
    assert queue.fill() == 5
    clock(3 * MINUTE)
    drain(queue, 2)
    report(queue, waits=[180, 180])
    clock(MINUTE)
    queue.store.leasing.settle([leasing.burial(queue.ask(1).leases[0], Death("failed"))])

    points = past(queue).points

    counts = [(p.depth, p.sent, p.refused, p.acknowledged, p.buried) for p in points]
    assert counts == [(5, 5, 1, 0, 0), *[(5, 0, 0, 0, 0)] * 2, (5, 0, 0, 2, 0), (3, 0, 0, 0, 1)]
    assert [round(point.oldest_age) for point in points] == [59, 119, 179, 239, 240]
    assert [point.wait and point.wait.p50 for point in points[2:4]] == [
        None,
        pytest.approx(180, 0.1),
    ]
    (hour,) = past(queue, WEEK).points
    assert (hour.depth, hour.sent, hour.acknowledged, hour.buried) == (5, 5, 2, 1)


def test_a_stall_in_which_no_process_runs_shows_all_the_same(clock, flowing):
    queue = flowing()
    queue.send_many(3)
    clock(2 * DAY)

    points = past(queue, DAY).points

    assert len(points) == 24 * 60
    assert {point.depth for point in points} == {3}
    assert points[0].oldest_age == pytest.approx(DAY, abs=2 * MINUTE)


@pytest.mark.heavy
def test_history_is_small_however_long_a_queue_is_busy_and_goes_once_it_is_idle(
    clock, flowing, client
):
    queue = flowing()
    for step in [HOUR] * 8 * 24 + [MINUTE] * 26 * 60:
        queue.send_many(1)
        clock(step)
    report(queue)

    assert [point.sent for point in past(queue, DAY).points] == [1] * (24 * 60 - 1) + [0]
    assert len(past(queue, WEEK).points) == 7 * 24
    assert client.memory_usage(queue.key("history"), samples=0) < 100_000
    clock(WEEK + 1)
    history.forget_old(queue.store.session, [QUEUE])
    assert not queue.parts() & FACTS


def test_a_queue_that_is_only_polled_has_no_history(flowing):
    queue = flowing()
    queue.claim()
    assert past(queue).points == ()
    assert not queue.parts() & FACTS


def test_the_facts_go_with_their_queue_and_a_late_report_brings_none_back(flowing):
    queue = flowing()
    queue.send()
    report(queue)
    assert queue.parts() >= FACTS
    queue.store.queues.delete(QUEUE)
    report(queue)
    assert queue.parts() == set()


def test_episodes_and_overrides_are_remembered(clock, flowing):
    queue = flowing(soft=2)
    for pause in (10, 10 * MINUTE):
        queue.send_many(2)
        clock(5)
        drain(queue)
        clock(pause)
    queue.send_many(2)
    queue.store.catalog.override("other", {"hard": 1}, 600)
    queue.store.catalog.override("*", {"hard": 9}, 600)
    clock(30)
    queue.store.catalog.override("*", {"hard": 8}, 600)

    found = past(queue)

    assert [span.end and span.end - span.start for span in found.episodes] == [20, None]
    assert found.episodes[1].start == queue.status().episode_since
    lengths = [(one.override.limits, one.end and one.end - one.start) for one in found.overrides]
    assert lengths == [({"hard": 9}, 30), ({"hard": 8}, None)]


def refuse(queue, times, **options):
    for _ in range(times):
        with pytest.raises(QueueSaturated):
            queue.send(**options)


def test_refusals_say_whose_they_are_for_five_minutes(clock, flowing, client):
    queue = flowing(hard=2)
    queue.send_many(2)
    refuse(queue, 3, task="plain:one")
    refuse(queue, 30, task="import", tenant="acme")
    for n in range(50):
        refuse(queue, 1, task="import", tenant=f"small{n}")

    refusals = queue.status().refusals

    assert refusals.total == refusals.producers[0].count == 83
    assert refusals.tasks == (Refused("import", 80), Refused("plain:one", 3))
    assert (refusals.tenants[0], len(refusals.tenants)) == (Refused("acme", 30), 20)
    clock(5 * MINUTE)
    assert queue.status().refusals.total == 0
    history.forget_old(queue.store.session, [QUEUE])
    assert not [field for field in client.hkeys(queue.key("meta")) if b"refused:" in field]


def test_a_flooded_queue_neither_flickers_nor_promises_to_empty(clock, flowing):
    queue = flowing(soft=10, hard=20)
    queue.send_many(20)
    for _ in range(60):
        queue.fill()
        refuse(queue, 3)
        clock(1)
        drain(queue, 6)

    status = queue.status()

    assert (status.depth, status.state, status.empty_in) == (14, "saturated", None)
    assert status.refusal_rate == pytest.approx(4, 0.15)
    clock(5)
    assert queue.status().state == "soft"


def test_burials_are_drain_and_failures_and_a_paused_queue_does_not_drain(clock, flowing):
    queue = flowing()
    queue.send_many(100)
    clock(10 * MINUTE)
    for _ in range(10):
        queue.store.leasing.settle(
            leasing.burial(one, Death("failed")) for one in queue.ask(5).leases
        )
        clock(1)

    status = queue.status()

    assert status.empty_in == pytest.approx(10, 0.2)
    assert (status.failure_rate, status.failing) == (pytest.approx(5, 0.2), True)
    drain(queue, 5)
    queue.store.queues.set_paused(QUEUE, True)
    status = queue.status()
    assert (status.drain_rate, status.empty_in, status.failing) == (0, None, False)


@pytest.mark.parametrize(("admission", "is_forecast"), [("ordinary", True), ("paced", False)])
def test_paced_sends_are_not_forecast_to_fill_a_queue(flowing, admission, is_forecast):
    queue = flowing(soft=10, hard=20)
    queue.fill(9, admission=admission)
    assert (queue.status().full_in is not None) is is_forecast


def test_a_queue_is_not_forecast_to_empty_while_paced_work_waits(clock, flowing):
    queue = flowing(soft=10, hard=20)
    queue.send_many(19)
    clock(10 * MINUTE)
    drain(queue, 5)
    assert queue.status().empty_in
    refuse(queue, 1, admission="paced")
    assert queue.status().empty_in is None


def test_reports_add_up_and_a_repeat_counts_once(flowing, monkeypatch):
    queue = flowing()
    queue.send()
    report(queue, waits=[0.01] * 90)
    report(queue, outcome="retried", waits=[2] * 8)
    monkeypatch.setattr(reports.os, "urandom", bytes)
    for _ in range(2):
        report(queue, outcome="failed", waits=[60] * 2)

    task = task_statuses(queue)["t"]

    assert (task.runs, task.failures, queue.status().counters["failed"]) == (100, 2, 2)
    assert [*vars(task.wait).values()] == pytest.approx([0.01, 2, 60], 0.1)
    assert (queue.status().wait, queue.status().run_time) == (task.wait, task.run_time)


def test_percentiles_follow_the_recent_runs(clock, flowing):
    queue = flowing()
    queue.send()
    report(queue, waits=[50] * 1000)
    clock(5 * MINUTE)
    assert queue.status().wait is None
    report(queue, waits=[1] * 100)
    assert queue.status().wait.p99 == pytest.approx(1, 0.1)


def test_a_queue_keeps_a_hundred_tasks_and_an_idle_one_makes_way(clock, flowing):
    queue = flowing()
    queue.send(task="0")
    for n in range(101):
        report(queue, str(n))
    assert set(task_statuses(queue)) == set(map(str, range(100)))
    clock(HOUR)
    report(queue, "new")
    assert (len(found := task_statuses(queue)), found["new"].runs) in ((100, 1), (101, 1))


def test_failing_lasts_through_retries_and_ends_with_a_success(flowing):
    queue = flowing()
    queue.send()
    report(queue, outcome="failed", waits=[1] * 4)
    assert not queue.status().failing
    report(queue, outcome="retried", waits=[1] * 20)
    report(queue, outcome="failed")
    assert queue.status().failing
    report(queue)
    assert not queue.status().failing


def test_depth_by_task_is_exact_and_then_from_an_even_sample(flowing):
    def send(times):
        kinds = [
            {"task": "plain"},
            {"task": "plain", "admission": "continuation"},
            {"task": "later", "fields": {"due_ms": 2**42}},
            {"task": "tenant's", "tenant": "acme"},
            {"task": "naïve", "throttles": throttle(concurrency=1)},
        ]
        messages = [queue.message(**kind) for _ in range(times) for kind in kinds]
        queue.store.publishing.publish(messages, admitted=True)
        return queue.store.queues.with_details([queue.status()])[0]

    queue = flowing()
    send(5)
    queue.claim(7)
    exact, sampled = send(5), send(690)

    assert (exact.tasks_are_sampled, sampled.tasks_are_sampled) == (False, True)
    others = [Portion(name, 10) for name in ("later", "naïve", "tenant's")]
    assert exact.tasks == (Portion("plain", 20), *others)
    assert [one.depth for one in sampled.tasks] == pytest.approx([1400, 700, 700, 700], 0.05)


def test_the_facts_are_kept_and_read_at_maxmemory(flowing, client):
    queue = flowing()
    queue.send_many(2)
    client.config_set("maxmemory", 1)
    refuse(queue, 1)
    queue.claim(1)
    report(queue)

    (status,) = queue.store.queues.with_details([queue.status()])

    assert (status.tasks, status.refusals.total) == ((Portion("t", 2),), 1)
    assert sum(point.refused for point in past(queue).points) == 1
    history.forget_old(queue.store.session, [QUEUE])
