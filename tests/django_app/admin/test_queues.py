"""The pages of the queues and of the outbox."""

from datetime import timedelta

import pytest
from django.utils import timezone

from celery_watermarks.operations import control
from django_celery_watermarks.models import OutboxMessage, RelayHeartbeat
from tests.django_app.admin.helpers import OUTBOX, QUEUES, link, logged, text_of, usually_on_sqlite
from tests.django_app.helpers import start_relay, usually_on_server
from tests.django_app.letters.helpers import fill_table
from tests.support.burying import bury
from tests.support.waiting import wait_for


@usually_on_sqlite
def test_a_queue_s_figures_with_no_worker_running(make_site, operator):
    site = make_site({"celery": {"soft": 2, "hard": 4}, "ledger": {"soft": 10}})
    bury(site, site.noop.s()), fill_table(site, 2)
    site.noop.apply_async(countdown=600), site.fill()
    site.noop.apply_async(control=True), site.noop.apply_async(queue="ledger")

    response = operator.get(QUEUES)

    assert "saturated no consumer refusals failures 5 soft 2 · hard 4" in text_of(response)
    assert "B 4 0 0 1 unknown oldest" in text_of(response)
    assert [(row.key, row.status.dead, row.bar) for row in response.context["page"]] == [
        ("celery", 3, {"depth": "100.0%", "soft": "40.0%", "hard": "80.0%"}),
        ("ledger", 0, {"depth": "5.0%", "soft": "50.0%"}),
    ]
    assert [row.key for row in operator.get(QUEUES, {"q": "LED"}).context["page"]] == ["ledger"]


@usually_on_sqlite
def test_an_override_is_checked_and_reaches_only_its_queue(make_site, operator, server):
    site = make_site({"*": {"soft": 5, "hard": 10}})
    site.noop.apply_async(queue="c*")
    address = f"{QUEUES}override/?queue=c*"
    for form, complaint in [
        ({"soft": "9", "hard": "3", "lasts": "5m"}, "This is above the hard mark of 3."),
        ({"hard_bytes": "a lot", "lasts": "5m"}, "Give a size such as 200MB"),
        ({"hard": "1,5", "lasts": "5m"}, "Give a whole number"),
        ({"hard": "3", "lasts": "a while"}, "Give a time such as 30m"),
    ]:
        page = operator.post(address, form)
        assert complaint in text_of(page)
        assert all(f'name="{name}" value="{typed}"' in page.text for name, typed in form.items())
    assert logged() == []

    operator.post(address, {"hard": "3,000", "hard_bytes": "1MB", "lasts": "5 min"})

    status = site.status("c*")
    assert (status.soft, status.hard, status.hard_bytes) == (None, 3_000, 1_000_000)
    assert site.status().hard == 10
    assert logged() == ["Overrode the marks for 5 min: no soft mark, hard mark 3,000, at most 1MB."]
    assert all(f'value="{typed}"' in operator.get(address).text for typed in ("3,000", "1MB"))
    server.stop()
    assert 'value="77"' in operator.post(address, {"hard": 77, "lasts": "1h"}).text


@usually_on_sqlite
def test_an_override_of_waits_and_tenants_is_in_a_person_s_words(make_site, operator):
    odd = {"a: b": 2, " two\nlines": 0.5}
    site = make_site({"*": {"soft_wait": 1.5, "hard_wait": 120, "tenant_weights": odd}})
    address = f"{QUEUES}override/?queue=celery"
    shown = {field.name: field.value() or "" for field in operator.get(address).context["form"]}
    assert (shown["soft_wait"], shown["hard_wait"]) == ("1.5s", "2m")
    for form, complaint in [
        ({"soft_wait": "3 min"}, "It would refuse first, at 2m."),
        ({"hard_wait": "5"}, "Give a time such as 30s"),
        ({"tenant_weights": "acme"}, "Give a line such as acme: 3"),
        ({"tenant_weights": "acme: 0"}, "from 0.01 to 100"),
    ]:
        assert complaint in text_of(operator.post(address, shown | form))

    for _ in range(2):
        operator.post(address, shown | {"hard_wait": "5 min", "tenant_hard": "2,000"})

    status = site.status()
    assert (status.hard_wait, status.tenant_hard, status.tenant_weights) == (300, 2_000, odd)
    [entry] = logged()
    assert entry.endswith("any size, refuse at a wait of 5m, at most 2,000 for one tenant.")
    operator.post(address, shown | {"soft_wait": "", "tenant_weights": "acme: 3\r\n\r\n7:2"})
    assert (site.status().soft_wait, site.status().tenant_weights) == (None, {"acme": 3, "7": 2})


@usually_on_sqlite
def test_a_double_click_ends_only_the_override_that_was_shown(site, operator, log_in):
    control.override(site.app, "*", {"hard": 50}, 600)
    control.override(site.app, "celery", {"hard": 7}, 600)
    button = link(operator.get(QUEUES, {"q": "cel"}), "End it now")

    for outcome in ("Ended the override", "has already ended"):
        page = operator.post(button, {"queue": "celery"}, follow=True)
        assert outcome in text_of(page)
        assert page.redirect_chain == [(f"{QUEUES}?q=cel", 302)]

    assert [override.pattern for override in control.overrides(site.app)] == ["*"]
    assert "Ended the override of 'celery'. By user0." in text_of(log_in("view_queue").get(QUEUES))


@usually_on_sqlite
def test_trouble_comes_first_under_a_summary(make_site, operator):
    queues = [{"name": name} for name in ("celery", "quiet", "resting", "unserved", "zebra")]
    site = make_site({"zebra": {"hard": 1}}, task_queues=queues)
    assert "5 queues, and none needs attention." in text_of(operator.get(QUEUES))
    site.noop.apply_async(queue="zebra"), site.noop.apply_async(queue="unserved")
    control.pause(site.app, "resting")

    page = operator.get(QUEUES)

    assert "3 of 5 queues need attention: 1 saturated, 1 with no consumer, 1 paused." in page.text
    order = ["zebra", "unserved", "resting", "celery", "quiet"]
    assert [row.key for row in page.context["page"]] == order


@usually_on_sqlite
def test_an_order_that_cannot_be_given_says_why(site, operator, server):
    def pause(queue):
        return text_of(operator.post(f"{QUEUES}pause/", {"queue": queue}, follow=True))

    assert "There is no queue 'nope'" in pause("nope")
    server.stop()
    assert "Redis cannot be reached" in pause("celery")
    assert operator.get(f"{QUEUES}override/?queue=celery").url == QUEUES
    assert logged() == []


@usually_on_sqlite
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
    assert "('spilled',) celery 7 min No relay is running." in page

    # An error that is left over from an outage explains nothing once the relay has gone.
    server.stop()
    drain(site)
    assert "refused" not in text_of(operator.get(OUTBOX))

    OutboxMessage.objects.update(last_error="")
    RelayHeartbeat.objects.create(id="a", seen_at=timezone.now())
    page = text_of(operator.get(OUTBOX))
    assert "('committed',) celery 7 min The relay has not reached it yet." in page
    assert "('spilled',) celery 7 min It is paced" in page
    assert "No relay" not in page

    for silence, words in [(40, "No relay has been heard from for 4"), (90, "No relay is running")]:
        RelayHeartbeat.objects.update(seen_at=timezone.now() - timedelta(seconds=silence))
        assert words in text_of(operator.get(OUTBOX))

    OutboxMessage.objects.update(attempts=3, next_attempt_at=timezone.now())
    assert "Attempt 3 failed." in text_of(operator.get(OUTBOX, {"database": alias}))
    other = {"default": "server", "server": "default"}[alias]
    assert "Nothing is pending" in text_of(operator.get(OUTBOX, {"database": other}))


@usually_on_server
@pytest.mark.parametrize("outage", ["stop", pytest.param("freeze", marks=pytest.mark.long)])
def test_the_outbox_follows_a_relay_through_an_outage(make_site, operator, server, outage):
    site = make_site({"*": {"hard": 1}}, options={"socket_timeout": 2})
    site.fill(), site.spills.delay("spilled")
    relay = start_relay(site)
    wait_for(lambda: "waits for room" in text_of(operator.get(OUTBOX)))

    def is_held_up():
        page = text_of(operator.get(OUTBOX))
        assert "No relay is running" not in page
        return "The broker cannot take it for now." in page

    getattr(server, outage)()
    wait_for(is_held_up)
    server.thaw() if outage == "freeze" else server.start()
    wait_for(lambda: not is_held_up())
    relay.popen.terminate()
    wait_for(lambda: "No relay is running" in text_of(operator.get(OUTBOX)))
