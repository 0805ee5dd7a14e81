import html
import re

from django.contrib.admin.models import LogEntry

APP = "/admin/django_celery_watermarks"
LETTERS, QUEUES = f"{APP}/deadletter/", f"{APP}/queue/"
JOBS, OUTBOX = f"{APP}/letterjob/", f"{APP}/outboxmessage/"


def text_of(response):
    assert response.status_code == 200
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def ask(client, action, **query):
    return client.get(f"{LETTERS}{action}/", query)


def confirm(client, question, **fields):
    form = {"chosen": question.context["form"]["chosen"].value(), **fields}
    return client.post(question.request["PATH_INFO"], form, follow=True)


def logged():
    return list(LogEntry.objects.order_by("pk").values_list("change_message", flat=True))
