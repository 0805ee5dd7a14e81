"""Each action needs its own permission, a POST and its CSRF token."""

from functools import cache

import pytest

from django_celery_watermarks.letters.models import LetterJob
from django_celery_watermarks.models import DeadLetter
from tests.django_app.admin.helpers import (
    APP,
    JOBS,
    LETTERS,
    MESSAGES,
    OUTBOX,
    QUEUE,
    QUEUES,
    ask,
    logged,
    usually_on_sqlite,
)
from tests.django_app.letters.helpers import fill_table

pytestmark = usually_on_sqlite

VIEWS = {"view_deadletter", "view_queue", "view_outboxmessage", "view_message"}
EVERY = VIEWS | {"replay_deadletter", "discard_deadletter", "control_queue"}
EVERY |= {"revoke_message", "run_message"}


@pytest.fixture
def row(site):
    return fill_table(site)[0]


@pytest.fixture
def job():
    return LetterJob.objects.create(action="replay", criteria={}, total=1)


@pytest.fixture
def actions(operator, row, job):
    """The permission, address and form of each."""
    queue = {"queue": "celery"}
    selected = {"_selected_action": row.pk, "index": 0}
    found = [("replay_deadletter", f"{JOBS}{job.pk}/stop/", {})]
    found += [("replay_deadletter", f"{JOBS}{job.pk}/go-on/", {})]
    of_queue = ("pause", "resume", "clear", "clear-throttle", "pause-task", "resume-task")
    found += [("control_queue", f"{QUEUES}{name}/", {**queue, "task": "a"}) for name in of_queue]
    found += [("revoke_message", f"{QUEUES}revoke/?queue=celery", {})]
    found += [
        ("run_message", f"{QUEUES}{name}/?queue=celery", {}) for name in ("run-now", "release")
    ]
    found += [
        ("control_queue", f"{QUEUES}override/?queue=celery", {**queue, "hard": 1, "lasts": "1m"})
    ]
    for name in ("replay", "discard"):
        chosen = {"chosen": ask(operator, name).context["form"]["chosen"].value()}
        found += [(f"{name}_deadletter", f"{LETTERS}{name}/", chosen)]
        found += [(f"{name}_deadletter", LETTERS, {**selected, "action": f"{name}_selected"})]
    return found


def nothing_happened(site):
    status = site.status()
    stopping = LetterJob.objects.get().is_stopping
    untouched = not (status.paused or status.override or status.depth or stopping or logged())
    return untouched and DeadLetter.objects.count() == 1


def test_an_action_is_refused_without_its_permission_and_works_with_it(site, log_in, actions):
    log_in = cache(log_in)
    for needed, address, form in [*actions, ("control_queue", f"{QUEUES}override-throttle/", {})]:
        assert log_in(*EVERY - {needed}).post(address, form).status_code == 403, address
        assert log_in(needed).post(address, form).status_code == 403, address
    assert nothing_happened(site)

    for needed, address, form in actions:
        assert log_in(*VIEWS, needed).post(address, form).status_code == 302, address
    assert {"Stopped.", "Went on.", "Resumed.", "Replayed."} < set(logged())


def test_neither_a_get_nor_a_post_without_its_token_does_anything(site, operator, actions):
    operator.handler.enforce_csrf_checks = True
    for _, address, form in actions:
        operator.get(address, form)
        assert operator.post(address, form).status_code == 403
    assert nothing_happened(site)


def test_a_button_pressed_after_the_login_has_lapsed_leads_back_to_its_page(
    site, operator, actions
):
    for _, address, _ in actions[:11]:
        page = operator.get(address, follow=True)
        assert (page.status_code, "Nothing was changed" in page.text) == (200, True), address
    assert nothing_happened(site)


def test_each_page_needs_its_own_permission_to_view(log_in, row, job):
    of_letters = [LETTERS, f"{LETTERS}{row.pk}/change/", JOBS, f"{JOBS}{job.pk}/change/"]
    pages = {
        "view_deadletter": of_letters,
        "view_queue": [QUEUES, QUEUE],
        "view_outboxmessage": [OUTBOX],
    }
    for needed, addresses in pages.items():
        without, viewer = log_in(*EVERY - {needed}), log_in(needed)
        for address in addresses:
            assert without.get(address).status_code == 403
            page = viewer.get(address).text
            assert not any(word in page for word in ("/replay/", "/discard/", "formaction"))
        assert addresses[0] in viewer.get(f"{APP}/").text
        viewer.logout()
        assert viewer.get(addresses[0]).url.startswith("/admin/login/")


def test_messages_and_their_arguments_need_a_permission_of_their_own(site, log_in):
    site.noop.delay("private")
    address = f"{MESSAGES}?queue=celery"
    assert log_in(*EVERY - {"view_message"}).get(address).status_code == 403
    assert log_in(*EVERY - {"view_queue"}).get(address).status_code == 403
    page = log_in("view_queue", "view_message").get(address).text
    assert ("private" in page, "formaction" in page) == (True, False)
    page = log_in("view_queue").get(QUEUE).text
    assert not any(word in page for word in ("private", MESSAGES))


def test_django_s_own_forms_do_not_exist(operator, row):
    for address in (f"{LETTERS}add/", f"{LETTERS}{row.pk}/delete/", f"{OUTBOX}1/change/"):
        assert operator.post(address, {"post": "yes"}).status_code == 404
