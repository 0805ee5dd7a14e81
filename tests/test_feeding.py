import gc
import sys

import pytest
from celery import chord

from celery_watermarks import ConfigurationError, QueueSaturated, feed
from tests.support.waiting import wait_for


@pytest.mark.timeout(3600)
@pytest.mark.long
@pytest.mark.parametrize("count", [10_000, 1_000_000])
def test_any_number_of_tasks_pass_below_the_soft_mark_in_constant_memory(make_project, count):
    project = make_project({"*": {"soft": 500, "hard": 1000}}, worker_prefetch_multiplier=32)
    project.worker("--loglevel=WARNING")
    blocks = {}

    def progress(stored):
        if (tenth := stored * 10 // count) not in blocks:
            gc.collect()
            blocks[tenth] = sys.getallocatedblocks()

    signatures = (project.noop.s(n).set(ignore_result=False) for n in range(count))
    assert feed(signatures, progress=progress) == count

    project.wait_until_drained()
    counters = project.status().counters
    assert (counters["accepted"], counters["acknowledged"]) == (count, count)
    assert "episodes" not in counters
    assert blocks[10] - blocks[2] < 5_000


def test_other_producers_keep_their_room_and_a_feed_can_resume(patient, make_project, ledger):
    project = make_project({"*": {"soft": 20, "hard": 50}})
    counts, pulled = [], []

    def signatures():
        for number in range(100):
            pulled.append(number)
            yield project.note.s(number)

    with pytest.raises(QueueSaturated):
        feed(signatures(), progress=counts.append, timeout=0.2)
    assert 10 < counts[-1] == project.status().depth < 20
    assert len(pulled) < 30
    assert project.fill() > 30

    project.worker()
    assert feed(signatures(), skip=counts[-1]) == 100

    project.wait_until_drained()
    assert ledger.names("done") == list(range(100))


def test_workflows_are_fed_whole(make_project, ledger):
    project = make_project({"*": {"soft": 8, "hard": 10}})
    project.worker()

    feed(chord([project.add.s(n, 0)] * 6, project.total.s() | project.note.s()) for n in range(5))

    wait_for(lambda: sorted(ledger.names("done")) == [0, 6, 12, 18, 24])


def test_what_came_before_a_bad_item_is_stored(make_project):
    project = make_project()
    counts = []

    with pytest.raises(ConfigurationError, match="Item 5 of feed's iterable is 'text'"):
        feed([*[project.noop.s()] * 5, "text"], progress=counts.append)

    assert counts[-1] == project.status().depth == 5


def rows_of(project, tenant, count):
    return (project.noop.s(n).set(tenant=tenant) for n in range(count))


def test_a_feed_stops_at_its_tenant_s_share_and_leaves_room_for_the_next(make_project):
    project = make_project({"*": {"soft": 101, "hard": 200}})

    with pytest.raises(QueueSaturated) as refusal:
        feed(rows_of(project, "heavy", 500), timeout=0)

    assert (refusal.value.reason, refusal.value.tenant) == ("tenant", "heavy")
    assert project.status().depth == 80
    assert feed(rows_of(project, "light", 10), timeout=0) == 10


def test_a_feed_s_batches_fit_a_small_tenant_hard(make_project):
    project = make_project({"*": {"hard": 10_000, "tenant_hard": 6}})

    with pytest.raises(QueueSaturated) as refusal:
        feed(rows_of(project, "heavy", 500), timeout=0)

    assert (refusal.value.can_fit, project.status().depth) == (True, 3)


@pytest.mark.heavy
def test_a_feed_stops_at_soft_wait(make_project):
    project = make_project({"*": {"soft_wait": 0.1}})

    with pytest.raises(QueueSaturated) as refusal:
        feed(rows_of(project, None, 1_000_000), timeout=0)

    assert refusal.value.reason == "wait"
