"""Finding and reading dead letters."""

import time

import pytest
from django.db import connections

from django_celery_watermarks.letters import criteria
from django_celery_watermarks.models import DeadLetter
from tests.django_app.admin.helpers import (
    LETTERS,
    OUTBOX,
    QUEUES,
    ask,
    confirm,
    link,
    listed,
    text_of,
    usually_on_sqlite,
)
from tests.django_app.helpers import on_server
from tests.django_app.letters.helpers import fill_table, in_redis
from tests.operations.test_letters import Explosive, hide_cards
from tests.support.burying import bury
from tests.support.groups import Cluster
from tests.support.waiting import wait_for


def page_of(row):
    return f"{LETTERS}{row.pk}/change/"


def test_copies_of_one_failure_read_as_one_line(site, operator):
    fill_table(site, 120, detail="earlier"), fill_table(site, 30, queue="other", detail="latest")
    fill_table(site, 2, exception="KeyError"), fill_table(site, task="add")

    fill_table(site, 100, task="middling")

    page = operator.get(LETTERS)

    groups = page.context["cl"].groups
    assert [(one.task, one.of_task, one.exception, one.letters) for one in groups] == [
        ("note", 152, "ValueError", 150),
        ("note", 152, "KeyError", 2),
        ("middling", 100, "ValueError", 100),
        ("add", 1, "ValueError", 1),
    ]
    assert (groups[0].queues, groups[0].last_detail) == ({"celery", "other"}, "latest")
    assert "150 dead letters" in text_of(operator.get(link(page, "ValueError") + "&p=2"))
    assert "Replay 152 dead letters?" in text_of(operator.get(link(page, "Replay")))


@usually_on_sqlite
@pytest.mark.parametrize("query", [{"buried": "1h"}, {"q": "recent"}])
def test_groups_keep_to_the_time_and_the_search(site, operator, query):
    fill_table(site, 2, detail="recent"), fill_table(site, 3, buried_at=time.time() - 7200)

    page = operator.get(link(operator.get(LETTERS, {**query, "each": 1}), "Grouped"))

    assert [(one.letters, one.last_detail) for one in page.context["cl"].groups] == [(2, "recent")]
    for label in ("Discard", "Discard all that match"):
        assert "Discard 2 dead letters?" in text_of(operator.get(link(page, label)))


@usually_on_sqlite
def test_a_letter_shows_the_arguments_that_celery_cut_and_its_tenant(site, operator):
    event = {"data": {"object": {"order": "ORD-55503"}}}
    ids = bury(site, site.note.s(event).set(tenant="acme"), site.note.s("x" * 3000 + "ORD-55503"))

    assert listed(operator, q="ord-55503") == ids[::-1]
    pages = [operator.get(page_of(row)) for row in DeadLetter.objects.order_by("pk")]
    assert all("ORD-55503" in text_of(page) for page in pages)
    assert operator.get(link(pages[0], "acme")).context["cl"].result_count == 1


def test_filters_and_search(site, operator):
    fill_table(site, task_id="old", buried_at=time.time() - 7200, args=("order 4217",))
    fill_table(site, task_id="late", task="shop.ship", reason="expired", exception="")
    fill_table(site, task_id="far", queue="other", detail="100% declined")

    for query, ids in [
        ({}, ["far", "late", "old"]),
        ({"o": "5"}, ["old", "late", "far"]),
        ({"queue": "other"}, ["far"]),
        ({"queue": "celery", "reason": "failed"}, ["old"]),
        ({"queue": "none\0such"}, []),
        ({"exception": ""}, ["late"]),
        ({"task": "note", "buried": "1h"}, ["far"]),
        ({"until": "1h"}, ["old"]),
        ({"until": "9999-12-31T23:59-12:00", "buried": ""}, ["far", "late", "old"]),
        ({"q": " old "}, ["old"]),
        ({"q": "SHIP"}, ["late"]),
        ({"q": "valueerr", "queue": "celery"}, ["old"]),
        ({"q": "Order 4217"}, ["old"]),
        ({"q": "%"}, ["far"]),
        ({"q": "\0"}, []),
        ({"p": "99"}, ["far", "late", "old"]),
    ]:
        assert listed(operator, **query) == ids, query
    assert operator.get(LETTERS, {"detail__contains": "x"}).url == f"{LETTERS}?e=1"
    assert "'never' is no time" in text_of(operator.get(LETTERS, {"until": "never"}, follow=True))
    for unknown in ({"detail__contains": "x"}, {"buried": "never"}):
        assert ask(operator, "discard", **unknown).status_code == 400


@usually_on_sqlite
def test_a_search_for_text_says_where_it_stopped(site, operator, monkeypatch):
    monkeypatch.setattr(criteria, "MOST_SEARCHED", 3)
    fill_table(site, args=("needle",), queue="other", task_id="old"), fill_table(site, 5)

    page = text_of(operator.get(LETTERS, {"q": "needle"}))

    assert "No dead letter matches" in page
    assert "Filter first to reach older ones" in page
    assert listed(operator, q="needle", queue="other") == listed(operator, q="old") == ["old"]

    fill_table(site, task="needles", task_id="named", buried_at=time.time() - 60)
    fill_table(site, args=("needle",), task_id="new")
    fill_table(site, task_id="needle", buried_at=time.time() - 90)
    assert listed(operator, q="needle") == ["new", "named", "needle"]
    assert "Discarded 3 of 3" in text_of(confirm(operator, ask(operator, "discard", q="needle")))


def test_the_list_is_whole_with_no_relay_even_with_atomic_requests(
    site, operator, alias, monkeypatch
):
    monkeypatch.setitem(connections[alias].settings_dict, "ATOMIC_REQUESTS", True)
    ids = bury(site, site.note.s())

    assert (listed(operator), in_redis(site)) == (ids, 0)


@usually_on_sqlite
def test_the_list_says_so_when_redis_is_down(site, operator, server):
    fill_table(site)
    server.stop()

    page = text_of(operator.get(LETTERS))

    assert "still in Redis are missing" in page
    assert "1 dead letter" in page


@on_server
def test_a_letter_shows_its_arguments_traceback_and_earlier_deaths(site, operator):
    site.worker()
    result = site.fail.delay("no stock")
    for _ in range(2):
        [row] = wait_for(lambda: listed(operator) and DeadLetter.objects.all())
        page = text_of(operator.get(page_of(row)))
        confirm(operator, ask(operator, "replay", id=row.pk))

    for shown in ("('no stock',)", "raise ValueError", result.id, "Earlier deaths", row.worker):
        assert shown in page
    assert "already replayed or discarded" in text_of(operator.get(page_of(row), follow=True))


@usually_on_sqlite
@pytest.mark.parametrize("hook", [hide_cards, "no.such.hook"])
def test_no_page_or_search_gives_away_what_is_redacted_or_loads_a_pickle(site, operator, hook):
    site.app.conf.watermarks_redact = hook
    hidden = [
        site.ours.s(Explosive()).set(serializer="pickle"),
        site.ours.s("sesame").set(argsrepr="(hidden)"),
        site.ours.s(name="sesame").set(kwargsrepr="{hidden}"),
        site.ours.s("card 4111!").set(headers={"card": "4111!"}),
    ]
    bury(site, *hidden)
    for signature in hidden:
        signature.apply_async(outbox=True)
    fill_table(site, detail="card 4111!", traceback="card 4111!")

    pages = [LETTERS, f"{LETTERS}?each=1", f"{LETTERS}replay/", OUTBOX]
    shown = [text_of(operator.get(page)) for page in pages]
    shown += [text_of(operator.get(page_of(row), follow=True)) for row in DeadLetter.objects.all()]

    assert len(shown) == 9
    assert not [page for page in shown if "4111!" in page or "sesame" in page]
    assert listed(operator, q="4111!") == listed(operator, q="sesame") == []
    expected = "card ****" if hook is hide_cards else "watermarks_redact"
    assert expected in shown[1]
    assert expected in shown[3]


@usually_on_sqlite
def test_the_pages_work_on_a_cluster_and_on_another_admin_site(make_site, operator):
    with Cluster() as cluster:
        site = make_site(broker_url=cluster.url())
        bury(site, *[site.noop.s().set(queue=queue) for queue in "abc"])

        assert "/admin/django" not in operator.get(LETTERS.replace("admin", "another")).text
        assert "Replayed 3 of 3" in text_of(confirm(operator, ask(operator, "replay")))
        depths = {row.key: row.status.depth for row in operator.get(QUEUES).context["page"]}
        assert depths == {"a": 1, "b": 1, "c": 1, "celery": 0}

        operator.post(f"{QUEUES}override/?queue=a", {"hard": 1, "lasts": "1h"})
        page = operator.post(f"{QUEUES}pause/", {"queue": "b"}, follow=True)
        assert "1 saturated, 1 with no consumer, 1 paused." in text_of(page)
        operator.post(link(page, "End it now"), {"queue": "a"})
        assert (site.status("a").hard, site.status("b").paused) == (None, True)
