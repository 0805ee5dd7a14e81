import html
import re

import pytest
from django.contrib.admin.models import LogEntry

APP = "/admin/django_celery_watermarks"
LETTERS, QUEUES = f"{APP}/deadletter/", f"{APP}/queue/"
QUEUE, MESSAGES = f"{QUEUES}one/?queue=celery", f"{QUEUES}messages/"
JOBS, OUTBOX = f"{APP}/letterjob/", f"{APP}/outboxmessage/"

# For a test in which the databases hardly differ. The long run has it on the server too.
usually_on_sqlite = pytest.mark.parametrize(
    "alias",
    [pytest.param("default", id="sqlite"), pytest.param("server", marks=pytest.mark.long)],
    indirect=True,
)


def text_of(response):
    assert response.status_code == 200
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def ask(client, action, **query):
    return client.get(f"{LETTERS}{action}/", query)


def confirm(client, question, **fields):
    """It heeds no warning of a queue that nothing consumes, unless `warned_of` is given."""
    form = {"chosen": question.context["form"]["chosen"].value(), "warned_of": fields.get("to", "")}
    return client.post(question.wsgi_request.get_full_path(), form | fields, follow=True)


def listed(client, **query):
    return [
        row.task_id for row in client.get(LETTERS, {"each": 1, **query}).context["cl"].result_list
    ]


def link(response, label):
    """The address of the first link or button with this label, outside the filters' menus."""
    page = re.sub(r"<details.*?</details>", "", response.text, flags=re.DOTALL)
    found = re.search(rf'(?:href|formaction)="([^"]*)"[^>]*>{label}<', page)
    address = html.unescape(found[1])
    return response.wsgi_request.path + address if address.startswith("?") else address


def logged():
    return list(LogEntry.objects.order_by("pk").values_list("change_message", flat=True))
