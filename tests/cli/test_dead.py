import json

import pytest
from celery import chord
from hypothesis import given
from hypothesis import strategies as st

from celery_watermarks.cli.times import seconds_in
from tests.support.burying import bury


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
