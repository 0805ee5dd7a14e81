"""Every page shows, and every action takes, whatever a task was sent with."""

from uuid import uuid4

from celery_watermarks.operations import control
from django_celery_watermarks.models import DeadLetter
from django_celery_watermarks.text import storable_name
from tests.django_app.admin.helpers import (
    LETTERS,
    MESSAGES,
    OUTBOX,
    QUEUES,
    ask,
    confirm,
    link,
    text_of,
    usually_on_sqlite,
)
from tests.django_app.letters.helpers import fill_table
from tests.support.burying import bury

ODD = "nul\0 lone\ud800 smile\U0001f600"


def test_rows_and_letters(make_site, charset, operator, drain):
    site = make_site(task_send_sent_event=True, result_backend=None)
    task_id = uuid4()
    site.ours.apply_async_on_commit([ODD], task_id=task_id)
    site.app.send_task(ODD, [ODD], queue=ODD, task_id=ODD, headers={ODD: ODD}, outbox=True)
    assert str(task_id) in text_of(operator.get(OUTBOX))
    bury(site, site.app.signature(ODD, [ODD], queue=ODD, headers={ODD: ODD}))
    fill_table(site, task="smile\U0001f600")
    drain(site)

    pages = [QUEUES, LETTERS, f"{LETTERS}?each=1", f"{LETTERS}?q=\U0001f600"]
    for page in pages:
        assert "smile" in text_of(operator.get(page))
    for pk in DeadLetter.objects.values_list("pk", flat=True):
        assert "smile" in text_of(operator.get(f"{LETTERS}{pk}/change/"))
    assert "Discarded 2 of 2" in text_of(confirm(operator, ask(operator, "discard")))


@usually_on_sqlite
def test_a_queue_s_pages(make_site, operator):
    site = make_site(result_backend=None)
    name = ODD.replace("\ud800", "")
    for task in (ODD, name):
        site.app.send_task(task, [task], queue=name, task_id=task, tenant=name)
    [key] = [row.key for row in operator.get(QUEUES).context["page"] if "smile" in row.key]

    page = operator.get(f"{QUEUES}one/", {"queue": key})
    assert "Tenant nul" in text_of(page)
    operator.post(link(page, "Pause task"), {"task": storable_name(name)})
    assert list(control.paused_tasks(site.app)) == [name]
    assert "Paused tasks" in text_of(operator.get(QUEUES))
    operator.post(f"{QUEUES}resume-task/", {"task": storable_name(name)})
    listing = operator.get(MESSAGES, {"queue": key, "q": "smile"})
    form = {"message": listing.context["rows"][0].ticket}
    assert "smile" in text_of(operator.post(link(listing, "Revoke"), form))
    page = operator.post(link(listing, "Revoke"), form | {"confirmed": 1}, follow=True)
    assert "Revoked 1 message." in text_of(page)


def test_a_search_ignores_case(site, operator):
    fill_table(site, task="Shop.Pay", args=("Ada Lovelace",))
    for words in ("shop.PAY", "ada LOVE"):
        assert "Ada Lovelace" in text_of(operator.get(LETTERS, {"q": words}))
