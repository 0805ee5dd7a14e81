"""The pages of the queues and of the outbox."""

from datetime import timedelta

from django.utils import timezone

from celery_watermarks.operations import control
from django_celery_watermarks.models import OutboxMessage
from tests.django_app.admin.helpers import OUTBOX, QUEUES, logged, text_of
from tests.django_app.helpers import on_sqlite
from tests.django_app.letters.helpers import fill_table
from tests.support.burying import bury


@on_sqlite
def test_a_queue_s_figures_with_no_worker_running(make_site, operator):
    site = make_site({"celery": {"soft": 2, "hard": 4}, "ledger": {"soft": 10}})
    bury(site, site.noop.s()), fill_table(site, 2)
    site.noop.apply_async(countdown=600), site.fill()
    site.noop.apply_async(control=True), site.noop.apply_async(queue="ledger")

    response = operator.get(QUEUES)

    assert "celery saturated 5 soft 2 · hard 4 4 0 1" in text_of(response)
    assert [(row.key, row.status.dead, row.bar) for row in response.context["page"]] == [
        ("celery", 3, {"depth": "100.0%", "soft": "40.0%", "hard": "80.0%"}),
        ("ledger", 0, {"depth": "5.0%", "soft": "50.0%"}),
    ]
    assert [row.key for row in operator.get(QUEUES, {"q": "LED"}).context["page"]] == ["ledger"]


@on_sqlite
def test_an_override_is_checked_and_reaches_only_its_queue(make_site, operator):
    site = make_site({"*": {"soft": 5, "hard": 10}})
    site.noop.apply_async(queue="c*")
    address = f"{QUEUES}override/?queue=c*"
    for form, complaint in [
        ({"soft": 9, "hard": 3, "minutes": 5}, "soft (9) is above hard (3)"),
        ({"hard_bytes": "a lot", "minutes": 5}, "a lot"),
        ({"hard": 3}, "This field is required"),
    ]:
        assert complaint in text_of(operator.post(address, form))
    assert logged() == []

    operator.post(address, {"hard": 3, "hard_bytes": "1MB", "minutes": 5})

    status = site.status("c*")
    assert (status.soft, status.hard, status.hard_bytes) == (None, 3, 1_000_000)
    assert site.status().hard == 10
    assert logged() == ["Overrode the marks for 5 min: soft none, hard 3, hard_bytes 1MB."]
    for outcome in ("Ended the override", "has already ended"):
        assert outcome in text_of(operator.post(f"{QUEUES}clear/", {"queue": "c*"}, follow=True))
    assert (site.status("c*").hard, control.overrides(site.app)) == (10, [])


@on_sqlite
def test_an_order_that_cannot_be_given_says_why(site, operator, server):
    def pause(queue):
        return text_of(operator.post(f"{QUEUES}pause/", {"queue": queue}, follow=True))

    assert "There is no queue 'nope'" in pause("nope")
    server.stop()
    assert "Redis cannot be reached" in pause("celery")
    assert operator.get(f"{QUEUES}override/?queue=celery").url == QUEUES
    assert logged() == []


@on_sqlite
def test_another_broker_has_no_queues_to_show(make_site, operator):
    make_site(broker_url="memory://")
    assert "does not start with watermarks://" in text_of(operator.get(QUEUES))


def test_the_outbox_says_what_waits_and_why(make_site, operator, server, drain, alias):
    site = make_site({"*": {"hard": 1}})
    site.ours.delay_on_commit("delivered")
    drain(site)
    assert "Nothing is pending" in text_of(operator.get(OUTBOX))

    site.spills.delay("spilled"), site.ours.delay_on_commit("committed")
    OutboxMessage.objects.update(created_at=timezone.now() - timedelta(minutes=7))
    page = text_of(operator.get(OUTBOX))
    assert "2 pending. The oldest has waited 7 min." in page
    assert "('committed',) celery 7 min The relay has not reached it yet." in page
    assert "('spilled',) celery 7 min It is paced" in page
    assert "No relay seems to be running" in page

    server.stop()
    drain(site)
    page = text_of(operator.get(OUTBOX))
    assert "The broker cannot take it for now." in page
    assert "No relay seems" not in page

    OutboxMessage.objects.update(attempts=3, next_attempt_at=timezone.now())
    assert "Attempt 3 failed." in text_of(operator.get(OUTBOX, {"database": alias}))
    other = {"default": "server", "server": "default"}[alias]
    assert "Nothing is pending" in text_of(operator.get(OUTBOX, {"database": other}))
