"""A queue's own page, its messages, and the orders that are given there."""

import html
import re

import pytest

from celery_watermarks import QueueSaturated
from celery_watermarks.operations import control
from celery_watermarks.store.facts import leases
from tests.django_app.admin.helpers import MESSAGES, QUEUE, QUEUES, link, logged, text_of
from tests.django_app.letters.helpers import fill_table
from tests.support.groups import Cluster
from tests.support.waiting import wait_for

pytestmark = pytest.mark.parametrize(
    ("alias", "topology"),
    [("default", "single"), pytest.param("server", "cluster", marks=pytest.mark.long)],
    indirect=True,
)

THROTTLED = ["tests.support.throttled_tasks"]


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def topology(request):
    return request.param


@pytest.fixture
def broker_url(request, topology, broker_url):
    if topology == "single":
        return broker_url
    cluster = request.getfixturevalue("cluster")
    for master in cluster.masters:
        cluster.ask(master, "FLUSHALL")
    return cluster.url()


def answers(client):
    found = client.get(QUEUE).context["answers"].values()
    return [" ".join([answer.headline, *answer.details]) for answer in found]


def messages(client, stage, **query):
    return client.get(MESSAGES, {"queue": "celery", "stage": stage, **query})


def ask(client, listing, label):
    """Selects every message that is listed. Returns the address and the form that confirm."""
    tickets = list(map(html.unescape, re.findall(r'name="message" value="(.*?)"', listing.text)))
    question = client.post(link(listing, label), {"message": tickets})
    assert f"{len(tickets)} message" in text_of(question)
    return question.wsgi_request.get_full_path(), {"message": tickets, "confirmed": 1}


def test_it_answers_for_a_flood_with_no_worker_running(make_site, operator):
    site = make_site({"*": {"soft": 5, "hard": 20, "hard_wait": 600}})
    site.note.apply_async(tenant="potter")
    assert site.fill(tenant="acme") == 16
    control.override(site.app, "celery", {"hard": 17}, 600)
    with pytest.raises(QueueSaturated):
        site.noop.apply_async(tenant="acme")

    wait_for(lambda: "refused 2 sends" in answers(operator)[0], describe=lambda: answers(operator))

    full, since, who, outlook = answers(operator)
    assert full.startswith("17 of 17 messages")
    assert "The episode began at" in since
    assert who.startswith("Tenant acme: 94% Task noop: 94%.")
    assert "Most refused: tenant acme, 100%." in who
    assert outlook.startswith("No: nothing consumes it")
    for past in ("15m", "hour", "day", "week", "nonsense"):
        page = operator.get(f"{QUEUE}&past={past}")
        assert "it was 17 at most, and is now 17." in page.text
        assert "it accepted 17 and refused 2." in page.text
        assert all(f'class="wm-band-{kind}" x=' in page.text for kind in ("episode", "override"))
    *_, hard = page.context["timeline"].charts()[0].lines
    assert [mark for _, mark in hard.points] == [20, 20, 17, 17]
    assert "acme 16 (94%) 2 potter 1 (6%) 0" in text_of(page)


def test_each_stage_is_listed_searched_and_redacted(make_site, operator):
    site = make_site()
    site.app.conf.watermarks_redact = lambda task, text: text.replace("4111", "****")
    site.noop.apply_async(["card 4111"], tenant="acme"), site.note.delay("plain")
    site.noop.apply_async(["later 4111"], countdown=600)
    for name in ("first", "second 4111"):
        site.note.apply_async([name], ordering_key=7)

    pages = {
        stage: text_of(messages(operator, stage)) for stage in ("ready", "blocked", "scheduled")
    }

    assert "Ready 3 Blocked 1 Scheduled 1 Running 0" in pages["ready"]
    assert "card ****" in pages["ready"]
    assert "second ****'] - an earlier task with ordering key '7'" in pages["blocked"]
    assert "later ****'] - in 10 min" in pages["scheduled"]
    for query, count in [
        ({"q": "CARD"}, 1),
        ({"q": "card 4111"}, 0),
        ({"task": "note"}, 2),
        ({"tenant": "acme"}, 1),
    ]:
        assert len(messages(operator, "ready", **query).context["rows"]) == count, query


def test_a_long_list_and_a_long_search_say_where_they_stop(make_site, operator, monkeypatch):
    from django_celery_watermarks.admin import message_list

    monkeypatch.setattr(message_list, "_USUAL", message_list.Reach(shown=2, looked_at=4))
    site = make_site()
    for name in ("a", "b", "c", "d", "needle"):
        site.note.delay(name)

    assert "These are the first 2." in text_of(messages(operator, "ready"))
    page = messages(operator, "ready", q="needle")
    assert "Only the first 4 were searched" in text_of(page)
    assert len(operator.get(link(page, "Search further")).context["rows"]) == 1


def test_revoke_run_now_and_release_act_once(make_site, operator, ledger):
    site = make_site()
    site.note.delay("unwanted"), site.note.apply_async(["tomorrow"], countdown=86_400)

    def confirm_twice(stage, label, done):
        address, form = ask(operator, messages(operator, stage), label)
        assert done in text_of(operator.post(address, form, follow=True))
        return lambda: text_of(operator.post(address, form, follow=True))

    assert "revoked already" in confirm_twice("ready", "Revoke", "Revoked 1 message.")()
    assert "no longer scheduled" in confirm_twice("scheduled", "Run now", "Made 1 message due.")()
    site.hold.delay("stuck")
    worker = site.worker(pool="threads")

    def has_started():
        rows = messages(operator, "running").context["rows"]
        return [row.lease and (row.lease.holder, row.lease.started) for row in rows] == [
            (worker.name, True)
        ]

    wait_for(has_started)
    again = confirm_twice("running", "Release", "Released 1 message.")
    wait_for(lambda: ledger.names("started").count("stuck") == 2)
    assert "no longer under that lease" in again()
    assert ledger.names("done") == ["tomorrow"]
    assert [entry.partition("[")[0] for entry in logged()] == [
        "Revoked 1 message. note",
        "Made 1 message due. note",
        "Released 1 message. hold",
    ]


@pytest.mark.long
def test_a_worker_s_runs_and_failures_show_by_task(make_site, operator):
    site = make_site()
    for _ in range(12):
        site.fail.delay()
    site.worker()

    wait_for(lambda: "1 failing" in text_of(operator.get(QUEUES)))
    wait_for(lambda: "12 of 12" in text_of(operator.get(QUEUE)))

    [(task, _)] = operator.get(QUEUE).context["tasks"]
    assert (task.name, bool(task.wait), bool(task.run_time)) == ("fail", True, True)
    assert answers(operator)[3].startswith("No: its tasks are failing")


@pytest.mark.long
def test_an_old_lease_is_trouble_and_leads_to_its_message(make_site, operator, ledger, monkeypatch):
    monkeypatch.setattr(leases, "OVERDUE_SECONDS", 1)
    site = make_site()
    ledger.open_gate("open")
    for _ in range(3):
        site.hold.delay("quick", gate="open")
    site.hold.delay("stuck")
    site.worker()

    wait_for(lambda: "1 with an old lease" in text_of(operator.get(QUEUES)))

    running = text_of(operator.get(link(operator.get(QUEUE), "See what is running")))
    assert all(words in running for words in ("hold old lease", "stuck", "usually ends in"))


def test_a_throttle_is_overridden_for_a_time(make_site, operator, ledger):
    site = make_site(tasks=THROTTLED)
    site.worker()
    for name in "abc":
        site.hourly.delay(name)
    wait_for(lambda: ledger.count("done") == 1)
    assert "throttle 'hourly'" in text_of(messages(operator, "blocked"))
    address = f"{QUEUES}override-throttle/?queue=celery&throttle=hourly&from=celery"
    assert 'value="1/h"' in operator.get(address).text
    assert "Give a rate above zero" in text_of(operator.post(address, {"rate": "x", "lasts": "1h"}))

    for outcome in ("Overrode", "That override is in force"):
        page = operator.post(address, {"rate": "50/s", "lasts": "1h"}, follow=True)
        assert outcome in text_of(page)

    assert "hourly 50/s Overridden for another 60 min , and then 1/h." in text_of(page)
    wait_for(lambda: ledger.count("done") == 3)
    for outcome in ("Ended the override", "has already ended"):
        ended = operator.post(link(page, "End it now"), {"queue": "celery"}, follow=True)
        assert outcome in text_of(ended)
    assert logged() == [
        "Overrode throttle 'hourly' for 60 min: 50/s.",
        "Ended the override of throttle 'hourly'.",
    ]


def test_a_task_is_paused_and_resumed(make_site, operator):
    site = make_site()
    site.noop.delay()
    pause = link(operator.get(QUEUE), "Pause task")

    for outcome in ("Paused in every queue", "It is paused."):
        page = operator.post(pause, {"task": "noop"}, follow=True)
        assert outcome in text_of(page)

    assert page.redirect_chain == [(f"{QUEUE}&past=hour", 302)]
    assert "paused task" in text_of(page)
    queues = operator.get(QUEUES)
    assert "1 task is paused." in text_of(queues)
    for outcome in ("Resumed.", "It is not paused."):
        page = operator.post(link(queues, "Resume task"), {"task": "noop"}, follow=True)
        assert outcome in text_of(page)
    assert (len(logged()), control.paused_tasks(site.app)) == (2, {})
    assert "Did you mean 'noop'?" in text_of(operator.post(pause, {"task": "nop"}, follow=True))
    assert "A task's name" in text_of(operator.post(pause, {"task": " "}, follow=True))


def test_a_queue_that_is_unused_gone_or_out_of_reach(make_site, operator, server, topology):
    site = make_site()
    fill_table(site, queue="gone")
    assert answers(operator)[0] == "0 messages"
    assert "1 dead letter" in text_of(operator.get(f"{QUEUES}one/?queue=gone"))
    assert "There is no queue 'nope'" in text_of(operator.get(f"{QUEUES}one/?queue=nope"))
    if topology == "single":
        site.noop.delay()
        address, form = ask(operator, messages(operator, "ready"), "Revoke")
        server.stop()
        for page in (operator.get(QUEUE), operator.post(address, form, follow=True)):
            assert "Redis cannot be reached" in text_of(page)
        assert logged() == []
