"""The commands and the admin pick letters, and read times, in one way."""

import json

from django.core.management import call_command
from django.http import QueryDict
from django.utils.http import urlencode

from celery_watermarks import dead_letters
from celery_watermarks.apps import link_of
from celery_watermarks.records import Death
from django_celery_watermarks.admin.letter_filters import criteria_in
from django_celery_watermarks.letters.upkeep import Upkeep
from django_celery_watermarks.models import DeadLetter
from tests.django_app.letters.helpers import dead, fill_table, letter
from tests.support.burying import bury


def test_the_same_conditions_find_the_same_letters_in_either_place(site):
    store = link_of(site.app).store
    store.catalog.register("celery")
    for id, exception in (("a", "KeyError"), ("b", "ValueError")):
        store.letters.add("celery", id, "", b"", Death("failed", exception=exception))

    def listed():
        options = ("--exception=KeyError", "--since=1h30m", "--json")
        return [one["id"] for one in json.loads(site.watermarks("dead", "list", *options).stdout)]

    assert listed() == ["a"]
    dead_letters.archive_all(site.app)
    assert listed() == ["a"]
    [shown] = criteria_in(QueryDict("exception=KeyError&buried=1h30m")).parts()
    assert [row.letter_id for row in shown] == ["a"]


def test_a_search_finds_every_match_in_either_place(site):
    store = link_of(site.app).store
    store.catalog.register("celery")
    for id, fields in {
        "order": {"args": (404,), "task_id": "0123abcd-ef"},
        "error": {"exception": "Http404", "task_id": "a404"},
        "charge": {"task": "shop.charge", "args": (70117, "Müller"), "task_id": "404c"},
        "other": {"args": (70117, "Straße"), "task_id": "d"},
    }.items():
        made = letter(site, **fields)
        death = Death("failed", made.detail, made.exception)
        store.letters.add("celery", id, made.task_id, made.envelope, death)
    searches = {
        "404": {"order", "error"},
        "charge 70117": {"charge"},
        '"charge 70117"': set(),
        "0123ABCD": {"order"},
        "MÜLLER": {"charge"},
        "mu\u0308ller": {"charge"},
        "STRASSE": {"other"},
        "d 70117": {"other"},
        "%": set(),
    }

    def check():
        for text, ids in searches.items():
            assert {found.id for found in dead(site, text=text)} == ids, text

    check()
    dead_letters.archive_all(site.app)
    check()
    for text, ids in searches.items():
        [shown] = criteria_in(QueryDict(urlencode({"q": text}))).parts()
        assert {row.letter_id for row in shown} == ids, text


def test_letters_of_an_earlier_release_are_indexed_by_a_relay_or_a_command(site, alias):
    event = {"data": {"object": {"order": "ORD-1"}}}
    ids = bury(site, site.note.s(event).set(tenant="acme"))
    dead_letters.archive_all(site.app), fill_table(site, 101)

    DeadLetter.objects.update(tenant=None, searchable="")
    assert [found.task_id for found in dead(site, tenants=["acme"], text="ord-1")] == ids

    DeadLetter.objects.update(tenant=None, searchable="")
    Upkeep(site.app, alias).catch_up()
    assert DeadLetter.objects.filter(tenant="").count() == 101
    assert "ord-1" in DeadLetter.objects.get(tenant="acme").searchable


def test_resend_reads_an_age_of_several_units(site, capsys):
    call_command("watermarks_resend", "--since=1h30m", "--dry-run")

    assert "would send 0 again" in capsys.readouterr().out
