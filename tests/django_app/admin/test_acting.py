"""Replaying and discarding from the admin, at once and in the background."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from celery import chord
from django.contrib.admin.models import DELETION, LogEntry
from django.db import connections
from django.utils import timezone

from celery_watermarks import dead_letters
from celery_watermarks.dead_letters import reviving
from celery_watermarks.operations import control
from django_celery_watermarks.letters import jobs
from django_celery_watermarks.letters.models import LetterJob
from django_celery_watermarks.models import DeadLetter
from tests.django_app.admin.helpers import (
    JOBS,
    LETTERS,
    ask,
    confirm,
    link,
    logged,
    text_of,
    usually_on_sqlite,
)
from tests.django_app.helpers import on_server, start_relay, take, usually_on_server
from tests.django_app.letters.helpers import dead, fill_table, tallies_are_right
from tests.support.waiting import PATIENCE, wait_for


def test_only_the_letters_that_were_confirmed_go(site, operator):
    fill_table(site, 3), fill_table(site, task="add")
    question = ask(operator, "discard", task="note")
    assert "Discard 3 dead letters?" in text_of(question)
    [later] = fill_table(site)
    DeadLetter.objects.order_by("pk").first().delete()

    outcome = text_of(confirm(operator, question))

    assert "Discarded 2 of 3 dead letters. 1 did not go: already replayed or discarded." in outcome
    assert [letter.id for letter in dead(site, tasks=["note"])] == [later.letter_id]
    assert (site.status().depth, site.status().dead) == (0, 2)
    assert logged() == [
        "Ordered a discard of 3 dead letters. All with task 'note'.",
        *["Discarded."] * 2,
        "Discarded 2 of 3 dead letters. 1 did not go: already replayed or discarded.",
    ]


@usually_on_sqlite
def test_a_full_queue_keeps_the_rest_until_forced_or_sent_elsewhere(make_site, operator):
    site = make_site({"celery": {"hard": 2}})
    fill_table(site, 5)

    outcome = text_of(confirm(operator, ask(operator, "replay")))
    assert "Replayed 2 of 5 dead letters. 3 did not go: queue 'celery' is at its hard" in outcome

    one = ask(operator, "replay", id=DeadLetter.objects.first().pk)
    assert "does not start with" in text_of(confirm(operator, one, to="mailbox:x"))
    confirm(operator, one, to="other")
    confirm(operator, ask(operator, "replay"), force="on")
    assert (site.status().depth, site.status("other").depth, dead(site)) == (4, 1, [])
    assert [entry for entry in logged() if entry.startswith("Ordered")][1:] == [
        "Ordered a replay of 1 dead letter, to queue 'other'. The one selected.",
        "Ordered a replay of 2 dead letters, past the hard mark. All dead letters.",
    ]


@usually_on_sqlite
def test_a_replay_while_redis_is_down_says_so_and_loses_nothing(site, operator, server):
    fill_table(site, 2)
    server.stop()

    outcome = text_of(confirm(operator, ask(operator, "replay")))

    assert "Replayed 0 of 2 dead letters. 2 did not go: " in outcome
    assert DeadLetter.objects.count() == 2


@usually_on_sqlite
def test_the_confirmation_warns_of_a_chord(site, operator):
    fill_table(site, task="plain")
    chord([site.add.s(1, 1)], site.total.s()).delay()
    with site.app.connection_for_write() as connection:
        connection.default_channel.basic_get("celery").reject()
    operator.get(LETTERS)

    assert dead_letters.CHORD_WARNING in text_of(ask(operator, "replay", task="add"))
    assert dead_letters.CHORD_WARNING not in text_of(ask(operator, "replay", task="plain"))


@usually_on_sqlite
def test_a_form_that_no_confirmation_made_is_refused(site, operator):
    fill_table(site)
    for_a_replay = ask(operator, "replay").context["form"]["chosen"].value()

    for form in ({}, {"chosen": "{}"}, {"chosen": for_a_replay}):
        assert operator.post(f"{LETTERS}discard/", form).status_code == 400
    for id in ("", "x", 2**70):
        assert ask(operator, "discard", id=id).status_code == 400
    assert (DeadLetter.objects.count(), logged()) == (1, [])


@usually_on_server
@pytest.mark.parametrize(
    "count", [450, pytest.param(50_000, marks=[pytest.mark.long, pytest.mark.timeout(900)])]
)
def test_a_long_replay_is_left_to_relays_and_survives_their_death(site, operator, count):
    ids = sorted(row.task_id for row in fill_table(site, count))

    page = confirm(operator, ask(operator, "replay"))
    assert f"Replayed 0 of {count:,}" in text_of(page)
    assert (site.status().depth, len(logged())) == (0, 1)

    crash = "letters.removing.remove = lambda *args: os._exit(9); jobs.step(app)"
    assert site.start("-c", f"{IMPORTS}\n{crash}").popen.wait(PATIENCE) == 9
    assert site.status().depth == 100
    LetterJob.objects.update(held_until=timezone.now())
    start_relay(site), start_relay(site)
    wait_for(LetterJob.objects.exclude(finished_at=None).exists, PATIENCE + count / 100)

    page = text_of(operator.get(page.request["PATH_INFO"]))
    assert (
        f"State Finished Letters All dead letters Replayed {count:,} of {count:,} Ordered" in page
    )
    assert sorted(message.headers["id"] for message in take(site)) == ids
    assert dead(site) == []
    assert tallies_are_right()


IMPORTS = """
import django, os
django.setup()
from tests.support.app import app
from celery_watermarks import dead_letters as letters
from django_celery_watermarks.letters import jobs
"""


@on_server
def test_a_job_says_what_holds_it_up_and_can_be_stopped(site, operator, server):
    fill_table(site, 250)
    address = confirm(operator, ask(operator, "replay"), to="other").request["PATH_INFO"]
    LetterJob.objects.update(held_until=timezone.now() - timedelta(minutes=1))
    assert "No relay is working on this job" in text_of(operator.get(address))

    server.stop()
    jobs.step(site.app)
    assert "It is held up, and keeps trying." in text_of(operator.get(address))
    server.start()
    wait_for(lambda: jobs.step(site.app))
    assert "is under way: 100 so far" in text_of(operator.get(LETTERS))
    operator.post(address.replace("change", "stop"))

    assert "Replayed 100 of 250 Did not go 150: the job was stopped" in text_of(
        operator.get(address)
    )
    assert "Stopped" in text_of(operator.get(JOBS))
    assert (site.status("other").depth, site.status().dead, logged()[-1]) == (100, 150, "Stopped.")

    assert "Ordered a replay of 250" in logged()[0]
    for _ in range(2):
        operator.post(address.replace("change", "go-on"))
    assert "Replayed 250 of 250 Ordered" in text_of(operator.get(address))
    assert (site.status("other").depth, logged().count("Went on.")) == (250, 1)


@usually_on_server
@pytest.mark.parametrize("count", [2, pytest.param(201, marks=pytest.mark.long)])
def test_a_double_click_makes_one_job(site, operator, count):
    fill_table(site, count)
    question = ask(operator, "replay")

    def click(_):
        site.app.set_current()
        try:
            return text_of(confirm(operator, question))
        finally:
            connections.close_all()

    with ThreadPoolExecutor(2) as threads:
        pages = list(threads.map(click, range(2)))
    while jobs.step(site.app):
        pass

    job = LetterJob.objects.get()
    assert (job.done, job.left, site.status().depth) == (count, {}, count)
    assert not any("did not go" in page for page in pages)
    assert f"Replayed {count} of {count}" in text_of(confirm(operator, question))


@usually_on_sqlite
def test_a_replay_to_a_queue_that_nothing_consumes_asks_again(site, operator):
    fill_table(site)
    question = ask(operator, "replay")
    assert "Nothing consumes queue 'celery'" in text_of(question)

    again = confirm(operator, question, to="celry", warned_of="")

    assert "Nothing consumes queue 'celry'" in text_of(again)
    assert "Did you mean 'celery'?" in text_of(again)
    assert (DeadLetter.objects.count(), again.context["form"]["warned_of"].value()) == (1, "celry")
    assert "Replayed 1 of 1" in text_of(confirm(operator, again, to="celry"))


@usually_on_sqlite
def test_a_job_that_is_stopped_in_an_outage_has_true_counts(site, operator, server, monkeypatch):
    fill_table(site, 220)
    address = confirm(operator, ask(operator, "replay")).request["PATH_INFO"]
    revive, depths = reviving.revive, []

    def revive_until_the_outage(*arguments):
        depths.append(site.status().depth)
        if depths[-1] == 22:
            server.stop()
        return revive(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(reviving, "revive", revive_until_the_outage)
        jobs.step(site.app)
    page = text_of(operator.post(address.replace("change", "stop"), follow=True))

    assert "Replayed 22 of 220" in page
    assert "In doubt 1: perhaps sent" in page
    assert "Did not go 197: the job was stopped" in page
    assert DeadLetter.objects.count() == 198


@usually_on_sqlite
def test_colleagues_can_read_that_a_discard_failed(site, operator, log_in, server):
    [row] = fill_table(site)
    server.stop()

    outcome = confirm(operator, ask(operator, "discard", id=row.pk))

    colleague = log_in("view_deadletter")
    assert "Discarded 0 of 1 dead letter. 1 did not go: " in text_of(colleague.get(JOBS))
    assert row.task_id in text_of(colleague.get(link(outcome, "Go on with the rest")))
    assert logged()[-1].startswith("Discarded 0 of 1")
    assert not LogEntry.objects.filter(action_flag=DELETION).exists()


@usually_on_sqlite
def test_a_paced_replay_never_gets_ahead_of_its_rate(site, operator):
    fill_table(site, 20)
    assert "no rate" in text_of(confirm(operator, ask(operator, "replay"), rate="fast"))
    began = time.monotonic()
    assert "No faster than 40 a" in text_of(confirm(operator, ask(operator, "replay"), rate="40/s"))

    def has_finished():
        jobs.step(site.app)
        assert site.status().depth <= 1 + 40 * (time.monotonic() - began)
        return LetterJob.objects.get().finished_at

    wait_for(has_finished)
    assert site.status().depth == LetterJob.objects.get().done == 20


@usually_on_sqlite
def test_a_replay_that_waits_leaves_room_and_holds_up_no_other_queue(make_site, operator):
    site = make_site({"celery": {"soft": 3, "hard": 5}})
    ids = [row.task_id for row in fill_table(site, 104)]
    fill_table(site, 2, queue="other")
    address = confirm(operator, ask(operator, "replay"), wait="on").request["PATH_INFO"]

    wait_for(lambda: jobs.step(site.app) and site.status("other").depth == 2)
    assert site.status().depth == 2
    assert "State Waiting for room" in text_of(operator.get(address))

    taken = [message.headers["id"] for message in take(site)]
    control.override(site.app, "celery", {"soft": None, "hard": None}, 60)
    wait_for(lambda: jobs.step(site.app) and LetterJob.objects.get().finished_at)
    assert taken + [message.headers["id"] for message in take(site)] == ids
    assert "Replayed 106 of 106 Ordered" in text_of(operator.get(address))


@usually_on_sqlite
def test_an_action_comes_back_to_the_list_as_it_was_filtered(site, operator):
    rows = fill_table(site, 4)
    address = f"{LETTERS}?q=boom&queue=celery&each=1"
    page = operator.get(address)
    selected = {"action": "discard_selected", "_selected_action": rows[0].pk, "index": 0}
    letter = operator.get(link(page, "note"))

    for question in (
        operator.post(address, selected, follow=True),
        operator.get(link(letter, "Discard")),
        operator.get(link(page, "Replay all that match")),
    ):
        assert link(question, "No, take me back") == address
        assert confirm(operator, question).redirect_chain == [(address, 302)]
    assert "All with queue 'celery', the words 'boom'" in text_of(question)


@usually_on_sqlite
def test_a_job_of_an_earlier_release_goes_on_unless_it_has_a_search(site):
    fill_table(site, 2), fill_table(site, task="add")
    for criteria in ({"search": "boom"}, {"search": "", "task": "note"}):
        stored = {"searched_by": "name", **criteria}
        LetterJob.objects.create(action="discard", criteria=stored, total=2)

    while jobs.step(site.app):
        pass

    searched, filtered = LetterJob.objects.order_by("pk")
    assert (searched.done, filtered.done, DeadLetter.objects.get().task) == (0, 2, "add")
    assert "search again" in str(searched.left)
