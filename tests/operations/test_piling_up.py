"""Dead letters of accepted work are kept, cheaply, until their queue must refuse instead."""

import json

import pytest
from celery import group

from celery_watermarks import QueueSaturated
from celery_watermarks.apps import link_of
from celery_watermarks.limits import Limits
from celery_watermarks.records import Death
from tests.support.burying import bury, letters
from tests.support.tiers import long
from tests.support.waiting import PATIENCE, wait_for

FORMAT_1_DEFAULTS = {"max_dead": 100_000, "max_dead_bytes": 256_000_000}


def add_letters(project, count, size, reason="failed", queue="celery"):
    store = link_of(project.app).store
    store.catalog.register(queue)
    for number in range(count):
        store.letters.add(queue, f"{reason}-{size}-{number}", "", b"x" * size, Death(reason))


def findings(project, check):
    found = json.loads(project.watermarks("doctor", "--json").stdout)["findings"]
    return [finding for finding in found if finding["check"] == check]


@pytest.mark.heavy
@pytest.mark.parametrize("stored_by_format_1", [long(False), True])
def test_past_the_soft_mark_only_expendable_letters_go(
    make_project, client, caplog, stored_by_format_1
):
    project = make_project()
    add_letters(project, 200, 10)
    add_letters(project, 3, 10, "expired")
    if stored_by_format_1:
        meta = link_of(project.app).store.keys.part("celery", "meta")
        client.hset(meta, "limits", json.dumps(Limits().to_dict() | FORMAT_1_DEFAULTS))

    add_letters(project, 6, 60_000_000)

    status = project.status()
    assert (status.dead, status.dead_state, status.state) == (206, "soft", "ok")
    assert (status.counters["trimmed_expendable"], "trimmed" in status.counters) == (3, False)
    assert caplog.text.count("None is deleted") == 1
    assert [finding["level"] for finding in findings(project, "dead_letters")] == ["warning"]
    project.noop.delay()


@pytest.mark.long
@pytest.mark.heavy
def test_a_bound_that_equals_the_soft_mark_is_still_the_users(make_project):
    project = make_project({"*": {"max_dead_bytes": "256MB"}})

    add_letters(project, 5, 60_000_000)

    assert (project.status().dead, project.status().counters["trimmed"]) == (4, 1)


@pytest.mark.parametrize("overflow", ["reject-publish", "reject-publish-dlx", "drop-head"])
def test_past_a_quarter_of_maxmemory_that_queue_alone_refuses(make_project, client, overflow):
    client.config_set("maxmemory", 20_000_000)
    project = make_project({"*": {"hard": 100, "overflow": overflow}})
    accepted = project.send.delay([project.noop.s()])
    bury(project, *(project.echo.s("x" * 900_000) for _ in range(6)))

    for send in (project.noop.delay, group(project.noop.s(), project.noop.s()).delay):
        with pytest.raises(QueueSaturated, match="Replay or discard") as refusal:
            send()
        assert (refusal.value.reason, refusal.value.limit) == ("dead", 5_000_000)

    status = project.status()
    assert (status.state, status.depth, status.dead) == ("saturated", 1, 6)
    assert [finding["level"] for finding in findings(project, "dead_letters")] == ["error"]
    project.noop.apply_async(queue="other")
    project.worker()
    assert accepted.get(PATIENCE) == ["sent"]
    assert project.watermarks("dead", "replay", "--all", "--yes").exit_code == 0
    project.noop.delay()


def test_expendable_letters_go_before_anything_is_refused(make_project, client):
    client.config_set("maxmemory", 20_000_000)
    project = make_project()
    add_letters(project, 300, 20_000, "maxlen")

    project.noop.delay()

    assert 4_900_000 < project.status().dead_bytes <= 5_000_000


@pytest.mark.parametrize("text", [long("order {}"), "a long text " * 1_000], ids=["varied", "long"])
def test_a_repeated_traceback_is_stored_once(make_project, client, text):
    project = make_project()
    for number in range(1_000, 1_200):
        project.fail.delay(text.format(number))
    messages = project.status().bytes

    project.worker()

    wait_for(lambda: project.status().dead == 200)
    assert project.status().dead_bytes - messages < 20_000 + 200 * 300
    for number, letter in enumerate(letters(project), 1_000):
        assert letter.detail == text.format(number)[:2_000]
        assert letter.traceback.rstrip().endswith(f"ValueError: {text.format(number)}".rstrip())
    first, *others = [letter.id for letter in letters(project)]
    link_of(project.app).store.letters.remove("celery", others, "discarded")
    assert "raise ValueError" in letters(project)[0].traceback
    link_of(project.app).store.letters.remove("celery", [first], "discarded")
    assert (client.keys("*:texts"), project.status().dead_bytes) == ([], 0)
