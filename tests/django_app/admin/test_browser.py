"""An operator's night, in a real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from celery_watermarks.operations import control
from django_celery_watermarks.models import DeadLetter
from tests.django_app.admin.helpers import LETTERS, OUTBOX, QUEUE, QUEUES, logged
from tests.django_app.helpers import on_server, start_relay
from tests.django_app.letters.helpers import fill_table

pytestmark = on_server


@pytest.mark.long
def test_the_queues_refresh_take_orders_and_say_when_redis_is_down(make_site, browse, server):
    site = make_site({"*": {"soft": 2, "hard": 4}})
    with browse() as page:
        page.goto(QUEUES)
        row = page.locator("tr[data-key=celery]")
        expect(row.locator(".wm-state")).to_have_text("ok")
        row.get_by_role("button", name="Pause").focus()
        site.fill()
        expect(row.locator(".wm-state")).to_have_text("saturated")
        assert row.locator(".wm-fill").bounding_box() == row.locator(".wm-track").bounding_box()

        page.keyboard.press("Enter")
        expect(row).to_contain_text("paused")
        assert site.status().paused
        row.get_by_role("button", name="Resume").click()
        row.get_by_role("link", name="Override").click()
        page.get_by_label("Hard mark", exact=True).fill("6")
        page.get_by_role("button", name="Override the marks").click()
        expect(row).to_contain_text("Overridden for another 60 min")
        assert site.fill() == 2
        control.override(site.app, "*", {"soft": 1}, 600)
        end = row.get_by_role("button", name="End it now")
        end.click()
        expect(row).to_contain_text("hard 4")
        # The second half of a double click, which comes after the next page has loaded.
        end.hover(), page.mouse.down(click_count=2), page.mouse.up(click_count=2)
        page.reload()
        expect(row).to_contain_text("with all that match *")
        assert (site.status().paused, len(logged())) == (False, 4)

        server.stop()
        expect(page.get_by_role("alert")).to_contain_text("Redis cannot be reached")
        server.start()
        expect(row).to_be_visible()
        page.context.clear_cookies()
        expect(page.get_by_role("alert")).to_contain_text("stopped refreshing")


@pytest.mark.long
def test_a_queue_s_page_refreshes_and_keeps_its_table_open(make_site, browse):
    site = make_site({"*": {"soft": 2, "hard": 4}})
    with browse() as page:
        page.goto(QUEUE)
        page.get_by_text("The charts as a table").click()
        site.fill()
        expect(page.locator("#wm-answers")).to_contain_text("4 of 4 messages")
        expect(page.get_by_role("img", name="Depth.")).to_have_accessible_name(re.compile("now 4"))
        expect(page.get_by_role("columnheader", name="Highest depth")).to_be_visible()


def test_one_the_selected_and_all_that_match(site, browse):
    fill_table(site, 303), fill_table(site, task="add")
    with browse() as page:
        page.goto(LETTERS)
        expect(page.locator("#wm-groups tbody tr")).to_have_count(2)
        page.locator("#wm-groups").get_by_role("link", name="note").click()
        page.locator("#result_list").get_by_role("link", name="note").first.click()
        page.get_by_role("link", name="Replay", exact=True).click()
        page.get_by_role("button", name="Yes, replay 1 dead letter").click()
        expect(page.locator(".messagelist")).to_have_text("Replayed 1 of 1 dead letter.")

        def act(action):
            page.locator("select[name=action]").select_option(action)
            page.locator("button[name=index]").click()

        page.goto(f"{LETTERS}?task=note&each=1")
        for at in (0, 1):
            page.locator(".action-select").nth(at).check()
        act("discard_selected")
        page.get_by_role("button", name="Yes, discard 2 dead letters").click()
        expect(page.locator(".messagelist")).to_have_text("Discarded 2 of 2 dead letters.")

        page.goto(f"{LETTERS}?task=note&each=1")
        page.locator("#action-toggle").check()
        page.get_by_text("Select all 300").click()
        act("replay_selected")
        page.get_by_role("button", name="Yes, replay 300 dead letters").click()
        expect(page.locator("#wm-done")).to_have_text("0 of 300")
        start_relay(site)
        expect(page.locator("#wm-state")).to_have_text("Finished")
        expect(page.locator("#wm-done")).to_have_text("300 of 300")
    assert (site.status().depth, DeadLetter.objects.get().task) == (301, "add")


@pytest.mark.long
def test_markup_stays_text_and_every_page_fits_a_phone_in_the_dark(site, browse):
    markup = "\"'><i id=injected>" + "w" * 70
    names = ("task", "queue", "exception", "detail", "traceback", "worker", "task_id")
    [row] = fill_table(site, args=(markup,), **dict.fromkeys(names, markup))
    site.ours.apply_async([markup], queue=markup, outbox=True)
    site.app.send_task(markup, [markup], queue=markup, tenant=markup, task_id=markup)
    control.override(site.app, "*", {"tenant_weights": {markup: 2}}, 600)
    control.pause_task(site.app, f"{markup}2")
    of_letters = ("", "?each=1", f"{row.pk}/change/", "replay/", "discard/")
    with browse() as page:
        page.set_viewport_size({"width": 375, "height": 700})
        page.emulate_media(color_scheme="dark")

        def check():
            expect(page.locator("#content")).to_contain_text(markup)
            assert page.locator("#injected").count() == 0, page.url
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, page.url

        for address in (OUTBOX, *(LETTERS + rest for rest in of_letters), QUEUES):
            page.goto(address)
            check()
        for role, name in [("link", markup), ("link", "Ready")]:
            page.get_by_role(role, name=name).first.click()
            check()
        page.get_by_label("Select these").check()
        page.get_by_role("button", name="Revoke").click()
        expect(page.get_by_role("button", name="Yes, revoke 1 message")).to_be_visible()
        check()
        page.goto(QUEUES)
        page.get_by_role("link", name="Override").first.click()
        check()
        page.get_by_role("button", name="Override the marks").click()
        expect(
            page.locator(".errornote, .errorlist, .messagelist").locator("visible=true")
        ).to_have_count(1)
        check()


@pytest.mark.long
@pytest.mark.parametrize("size", [(1280, 800), (375, 800)], ids=["laptop", "phone"])
def test_what_an_operator_needs_is_in_sight(make_site, browse, size):
    name = "notifications.transactional.emails"
    site = make_site({name: {"soft": 1, "hard": 1_000_000, "hard_bytes": "200MB"}})
    site.noop.apply_async(queue=name), control.override(site.app, name, {"soft": 100_000}, 600)
    fill_table(site, 30, task=f"{name}.send", args=("a long argument " * 20,), queue=name)
    site.ours.apply_async(["a long argument " * 20], queue=name, outbox=True)
    with browse() as page:
        page.set_viewport_size({"width": size[0], "height": size[1]})
        for address, selectors in {
            QUEUES: ["button:text('Pause')", "a:text('Override')"],
            f"{LETTERS}?each=1": [".field-cause", "summary:text('Buried')"],
            f"{QUEUES}one/?queue={name}": ["button:text-is('Pause')", "#wm-answers b >> nth=3"],
            OUTBOX: [".wm-why"],
        }.items():
            page.goto(address)
            for selector in selectors:
                expect(page.locator(selector).first).to_be_in_viewport(ratio=0.99)


@pytest.mark.long
def test_the_outbox_refreshes_and_no_queue_moves_under_the_pointer(make_site, browse):
    site = make_site({"zebra": {"hard": 1}}, task_queues=[{"name": "celery"}, {"name": "zebra"}])
    with browse() as page:
        page.goto(QUEUES)
        rows = page.locator("#wm-queues tbody tr")
        rows.first.get_by_role("button", name="Pause").hover()
        site.noop.apply_async(queue="zebra")
        expect(page.locator("#wm-summary")).to_contain_text("1 saturated")
        expect(rows.first).to_have_attribute("data-key", "celery")
        page.mouse.move(0, 0)
        expect(rows.first).to_have_attribute("data-key", "zebra")

        page.goto(OUTBOX)
        site.ours.delay_on_commit("committed")
        expect(page.locator(".wm-why")).to_have_text("No relay is running.")
        start_relay(site)
        expect(page.locator("#wm-live")).to_contain_text("Nothing is pending")
