import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from celery import chord
from hypothesis import given
from hypothesis import strategies as st

from celery_watermarks.cli.times import seconds_in
from celery_watermarks.dead_letters import IN_DOUBT, reviving
from tests.support.burying import bury
from tests.support.waiting import wait_for


@pytest.fixture
def project(make_project):
    project = make_project({"small": {"hard": 1}})
    project.ids = bury(
        project,
        project.add.s(1, 2),
        project.note.s("a\n\x1b[2Jb"),
        *[project.noop.s().set(queue="small")] * 3,
    )
    return project


def listed(project, *arguments):
    return json.loads(project.watermarks("dead", "list", "--json", *arguments).stdout)


def test_list_needs_no_worker(project):
    letters = json.loads(project.celery("watermarks", "dead", "list", "--json").stdout)
    table = project.watermarks("dead", "list").stdout.splitlines()

    assert [letter["task_id"] for letter in letters] == project.ids
    assert [letters[0][name] for name in ("task", "queue", "reason")] == [
        "add",
        "celery",
        "rejected",
    ]
    assert table[0].split() == ["ID", "BURIED", "QUEUE", "TASK", "REASON", "CAUSE"]
    assert [line.split()[0] for line in table[1:]] == [letter["id"] for letter in letters]


def test_filters_and_pages(project):
    def ids(*arguments):
        return [letter["task_id"] for letter in listed(project, *arguments)]

    assert ids("--task", "add", "--task", "note") == project.ids[:2]
    assert ids("--queue", "small", "--since", "1h") == project.ids[2:]
    assert ids("--reason", "failed") == ids("--since", "2999-01-01") == []
    assert ids("--limit", "2", "--page", "2") == project.ids[2:4]
    assert "--page 2" in project.watermarks("dead", "list", "--limit", "4").stderr
    assert "Give an age" in project.watermarks("dead", "list", "--since", "lately").stderr


def test_show_takes_either_id_and_keeps_text_as_text(project):
    letter = listed(project)[1]

    shown = [project.watermarks("dead", "show", letter[name]).stdout for name in ("id", "task_id")]

    assert shown[0] == shown[1]
    assert "\x1b" not in shown[0]
    assert letter["task_id"] in shown[0]
    assert json.loads(project.watermarks("dead", "show", letter["id"], "--json").stdout) == letter
    assert project.watermarks("dead", "show", "nothing").exit_code == 1


@pytest.mark.parametrize("verb", ["replay", "discard"])
def test_nothing_changes_without_a_choice_and_a_yes(project, verb):
    assert project.watermarks("dead", verb, "--yes").exit_code == 2
    assert project.watermarks("dead", verb, "--all", input="n\n").exit_code == 1
    assert f"Would {verb} 5 dead" in project.watermarks("dead", verb, "--all", "--dry-run").stdout

    assert len(listed(project)) == 5


def test_replay_counts_what_went_and_says_why_the_rest_did_not(project):
    ran = project.watermarks("dead", "replay", "--all", input="y\n")

    assert ran.exit_code == 1
    assert (
        "Replayed 3 of 5 dead letters.\n       2  queue 'small' is at its hard mark" in ran.stdout
    )
    forced = project.watermarks("dead", "replay", "--all", "--force", "--yes", "--json")
    assert json.loads(forced.stdout) == {"matched": 2, "replayed": 2, "left": {}, "dry_run": False}
    assert (project.status().depth, project.status("small").depth) == (2, 3)


def test_discard(project):
    assert project.watermarks("dead", "discard", "--queue", "small", "--yes").exit_code == 0

    assert [letter["task_id"] for letter in listed(project)] == project.ids[:2]


def test_the_confirmation_warns_of_chords(project):
    assert "chord" not in project.watermarks("dead", "replay", "--all", "--dry-run").stderr
    bury(project, chord([project.add.s(1, 1) | project.add.s(1)], project.total.s()))

    ran = project.watermarks("dead", "replay", "--all", input="n\n")

    assert "1 may belong to a chord" in ran.stderr
    assert "does not revive the chord" in ran.stderr


@given(st.integers(0, 999), st.integers(0, 999), st.sampled_from(["{}h{}m", "{} hours {} min"]))
def test_durations_add_up(hours, minutes, form):
    assert seconds_in(form.format(hours, minutes)) == 3600 * hours + 60 * minutes


@given(st.text() | st.from_regex(r"[\d. smhdw]+", fullmatch=True))
def test_any_text_is_a_duration_or_none(typed):
    assert (seconds_in(typed) or 0) >= 0


def test_it_selects_by_tenant_text_and_until_and_a_replay_keeps_the_tenant(project):
    signature = project.note.s({"a": {"b": {"c": "Müller"}}})
    ids = bury(project, signature.set(tenant="[bold]acme"))

    for option in (("--tenant", "[bold]acme"), ("--text", "MÜLLER note")):
        assert [letter["task_id"] for letter in listed(project, *option)] == ids
    assert (len(listed(project, "--tenant", "")), listed(project, "--until", "1h")) == (5, [])
    assert "[bold]acme" in project.watermarks("dead", "list").stdout
    assert project.watermarks("dead", "discard", "--text", " ", "--yes").exit_code == 2

    project.watermarks("dead", "replay", "--tenant", "[bold]acme", "--yes")
    with project.app.connection() as connection:
        message = connection.default_channel.basic_get("celery")
        assert message.headers["watermarks_tenant"] == "[bold]acme"


def test_list_groups_by_cause(project):
    causes = listed(project, "--by-cause")
    table = project.watermarks("dead", "list", "--by-cause").stdout.splitlines()

    assert [(one["letters"], one["task"]) for one in causes] == [
        (3, "noop"),
        (1, "add"),
        (1, "note"),
    ]
    assert table[1].split()[:4] == ["3", "noop", "small", "rejected"]


def test_a_replay_warns_of_a_queue_that_nothing_consumes(project):
    ran = project.watermarks("dead", "replay", "--all", "--to", "celry", input="n\n")

    assert "Nothing consumes queue 'celry'" in ran.stderr
    assert "Did you mean 'celery'?" in ran.stderr


def test_a_paced_replay_takes_its_time(project):
    assert "no rate" in project.watermarks("dead", "replay", "--all", "--rate", "0/s").stderr
    began = time.monotonic()

    project.watermarks("dead", "replay", "--all", "--force", "--rate", "5/s", "--yes")

    assert time.monotonic() - began >= 4 / 5
    assert listed(project) == []


def test_a_replay_waits_for_room_and_a_full_queue_holds_up_no_other(project):
    ids = bury(project, project.noop.s().set(queue="zebra"))
    assert project.watermarks("dead", "replay", "--all", "--wait", "--force").exit_code == 2
    with ThreadPoolExecutor(1) as thread, project.app.connection() as connection:
        running = thread.submit(project.watermarks, "dead", "replay", "--all", "--wait", "--yes")
        for queue, id in zip(["zebra", *["small"] * 3], ids + project.ids[2:], strict=True):
            message = wait_for(partial(connection.default_channel.basic_get, queue))
            message.ack()
            assert message.headers["id"] == id

    assert "Replayed 6 of 6" in running.result().stdout
    assert not project.status("small").counters.get("refused")


def test_an_outage_ends_a_replay_with_true_counts(project, server, monkeypatch):
    revive = reviving.revive

    def revive_until_the_outage(letter, *arguments):
        if letter.task_id == project.ids[3]:
            server.stop()
        return revive(letter, *arguments)

    monkeypatch.setattr(reviving, "revive", revive_until_the_outage)
    ran = project.watermarks("dead", "replay", "--all", "--force", "--yes", "--json")

    outcome = json.loads(ran.stdout)
    assert (ran.exit_code, outcome["replayed"], outcome["left"].pop(IN_DOUBT)) == (1, 2, 2)
    assert list(outcome["left"].values()) == [1]
