import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from decimal import Decimal
from uuid import uuid4

import pytest
from kombu import Queue

from celery_watermarks import QueueSaturated, dead_letters
from celery_watermarks.apps import link_of
from tests.support.burying import bury
from tests.support.waiting import PATIENCE, wait_for


def dead(project, **conditions):
    return list(dead_letters.select(project.app, dead_letters.Selection(**conditions)))


def test_a_replay_starts_afresh_and_the_chain_goes_on(make_project, ledger):
    project = make_project()
    project.worker()
    result = (project.flaky.s("order") | project.note.s()).delay()

    for deaths in range(2):
        [letter] = wait_for(lambda: dead(project))
        assert len(dead_letters.view(project.app, letter).history) == deaths
        if deaths:
            ledger.open_gate("mended")
        assert dead_letters.replay(project.app, [letter]).done == 1

    wait_for(lambda: ledger.names("done") == ["order", "order"])
    assert ledger.count("started") == 5
    wait_for(lambda: project.app.AsyncResult(result.id).state == "SUCCESS")
    assert dead(project) == []


@pytest.mark.parametrize("protocol", [1, 2])
def test_neither_its_key_nor_the_worker_that_saw_it_expire_swallows_a_replay(
    make_project, ledger, protocol
):
    project = make_project(task_protocol=protocol)
    project.worker()
    project.note.apply_async(["late"], expires=-1, idempotency_key="k")

    dead_letters.replay(project.app, wait_for(lambda: dead(project)))

    wait_for(lambda: ledger.names("done") == ["late"])


def test_a_replay_to_another_queue_stays_there_through_a_retry(make_project, ledger):
    project = make_project()
    bury(project, project.retry_twice.s("moved"))
    project.worker("-Q", "other")

    dead_letters.replay(project.app, dead(project), to="other")

    wait_for(lambda: ledger.count("started") == 3)


@pytest.mark.parametrize("overflow", ["reject-publish", "reject-publish-dlx", "drop-head"])
def test_a_replay_respects_the_hard_mark_unless_forced(make_project, overflow):
    project = make_project({"*": {"hard": 2, "overflow": overflow}})
    bury(project, *[project.noop.s()] * 5)

    outcome = dead_letters.replay(project.app, dead(project))

    assert (outcome.done, outcome.left) == (2, {"queue 'celery' is at its hard mark": 3})
    assert (project.status().depth, project.status().dead) == (2, 3)
    assert dead_letters.replay(project.app, dead(project), to="celery", force=True).done == 3
    assert (project.status().depth, project.status().dead) == (5, 0)


def test_operators_who_replay_at_once_make_one_message_each(make_project):
    project = make_project()
    bury(project, *[project.noop.s()] * 300)
    found = dead(project)

    with ThreadPoolExecutor(4) as operators:
        outcomes = operators.map(lambda to: dead_letters.replay(project.app, found, to=to), "aabc")

    assert sum(outcome.done for outcome in outcomes) == 300
    assert sum(project.status(queue).depth for queue in "abc") == 300


CRASH_BEFORE_REMOVAL = """
import os
from tests.support.app import app
from celery_watermarks import dead_letters as letters
letters.removing.remove = lambda *args: os._exit(9)
letters.replay(app, letters.select(app, letters.Selection()))
"""


def test_a_replay_that_crashed_midway_is_finished_by_the_next(patient, make_project, ledger):
    project = make_project()
    bury(project, *[project.note.s(number) for number in range(3)])
    assert project.start("-c", CRASH_BEFORE_REMOVAL).popen.wait(PATIENCE) == 9
    project.worker()
    project.wait_until_drained()

    assert dead_letters.replay(project.app, dead(project), to="other").done == 3

    assert (project.status().depth, project.status("other").depth, dead(project)) == (0, 0, [])
    assert ledger.names("done") == [0, 1, 2]


def test_letters_are_bounded_and_the_expendable_go_first(make_project, caplog):
    project = make_project({"*": {"hard": 1, "overflow": "reject-publish-dlx", "max_dead": 3}})
    first, _ = bury(project, project.noop.s(), project.noop.s())
    project.noop.delay()
    for _ in range(5):
        with pytest.raises(QueueSaturated):
            project.noop.delay()
    assert [letter.reason for letter in dead(project)] == ["rejected", "rejected", "maxlen"]
    assert "trimmed" not in caplog.text

    bury(project, project.noop.s(), project.noop.s())

    assert first not in {letter.task_id for letter in dead(project)}
    assert (project.status().dead, project.status().counters["trimmed"]) == (3, 1)
    assert [record.levelno for record in caplog.records].count(logging.ERROR) == 1


def test_letters_are_bounded_by_bytes(make_project):
    project = make_project({"*": {"max_dead_bytes": "35kB"}})

    bury(project, *[project.noop.s("x" * 10_000)] * 10)

    assert project.status().dead == 3


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("A stored message was unpickled.",)

    def __repr__(self):
        return "<Explosive>"


def hide_cards(task, text):
    return text.replace("4111", "****")


def test_showing_honours_reprs_and_the_hook_and_loads_nothing(make_project):
    project = make_project()
    project.app.conf.watermarks_redact = hide_cards
    bury(
        project,
        project.noop.s(Explosive()).set(serializer="pickle"),
        project.noop.s("secret").set(argsrepr="(hidden)"),
        project.noop.s("card 4111").set(headers={"card": "4111"}),
    )

    views = [dead_letters.view(project.app, letter) for letter in dead(project)]

    assert [view.args for view in views] == ["(<Explosive>,)", "(hidden)", "('card ****',)"]
    assert "4111" not in repr(views)
    assert "secret" not in repr(views)
    assert dead_letters.replay(project.app, dead(project)).done == 3


def test_a_replay_is_the_original_message(make_project, connect):
    project = make_project()
    queue = Queue("celery")(connect().channel())
    project.add.apply_async(
        [1, 2], priority=3, compression="gzip", headers={"own": [1]}, expires=600
    )
    original = queue.get()
    original.reject()

    dead_letters.replay(project.app, dead(project))

    again = queue.get()
    assert [death["reason"] for death in again.headers.pop("watermarks_deaths")] == ["rejected"]
    assert (again.body, again.headers) == (original.body, original.headers)
    assert again.properties["priority"] == 3
    assert link_of(project.app).store.letters.take_untold("celery") == []


def test_removing_letters_while_they_are_read_reaches_every_page(make_project):
    project = make_project()
    bury(project, *[project.noop.s()] * 450)

    dead_letters.discard(project.app, dead_letters.select(project.app, dead_letters.Selection()))

    assert project.status().dead == 0


def test_arguments_that_celery_cut_are_shown_whole_unless_they_were_hidden(make_project):
    project = make_project(watermarks_redact=hide_cards)
    deep = {"data": {"object": {"order": {"id": "ORD-5", "card": "4111!"}}}}
    typed = (uuid4(), Decimal("1.50"), datetime.now(timezone.utc), {7: (1,)}, "it's")
    shown = [
        project.note.s(deep),
        project.note.s(name=deep),
        project.note.s("x" * 3000 + "ORD-5"),
        project.add.s(list(range(1000)), "ORD-5"),
        project.app.signature("any", [*typed, deep]),
    ]
    hidden = [
        project.note.s(deep).set(argsrepr="(...)"),
        project.note.s("ORD-5").set(argsrepr="('...',)"),
        project.add.s(1, "ORD-5").set(argsrepr="(1, ...)"),
        project.note.s(name="ORD-5").set(kwargsrepr="{...}"),
    ]
    ids = bury(project, *shown, *hidden)

    views = [str(dead_letters.view(project.app, letter)) for letter in dead(project)]

    assert ["ORD-5" in view for view in views] == [True] * len(shown) + [False] * len(hidden)
    assert [letter.task_id for letter in dead(project, text="ORD-5")] == ids[: len(shown)]
    assert not any("4111!" in view for view in views)
    assert dead(project, text="4111!") == []
