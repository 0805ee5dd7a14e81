"""Revoking the selected messages, running them now or releasing them, after a confirmation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from celery import Celery
from django.contrib import messages
from django.core import signing
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from kombu.exceptions import OperationalError

from celery_watermarks import WatermarksError, apps
from celery_watermarks.facts import LeaseStatus
from celery_watermarks.operations.leases import release
from celery_watermarks.operations.messages import revoke, run_now
from celery_watermarks.operations.peeking import Glimpse
from celery_watermarks.store import revocations
from django_celery_watermarks import conf
from django_celery_watermarks.admin import base, figures
from django_celery_watermarks.admin.queue_lookup import status_of
from django_celery_watermarks.text import storable, storable_name


class Chosen(NamedTuple):
    """A message as the list showed it."""

    id: str
    token: str
    """That of its lease, so that a repeated release cannot end a later one."""
    task: str
    task_id: str


class Order(NamedTuple):
    name: str
    label: str
    permission: str
    stages: Sequence[str]
    act: Callable[[Celery, str, Chosen], bool]
    question: str
    effect: str
    done: str
    too_late: str
    """Why it may find nothing to do."""


def _revoke(app: Celery, queue: str, one: Chosen) -> bool:
    """A revoked message stays in its queue for a while, so a repeat would find it there."""
    is_repeat = revocations.read(apps.link_of(app).store.session, [one.task_id])
    return not is_repeat and revoke(app, queue, one.id)


ALL = (
    Order(
        "run-now",
        "Run now",
        "run_message",
        ["scheduled"],
        lambda app, queue, one: run_now(app, queue, one.id),
        question="run {} now",
        effect="Each falls due at once. Its throttles and its ordering key still hold.",
        done="Made {} due.",
        too_late="no longer scheduled",
    ),
    Order(
        "release",
        "Release",
        "run_message",
        ["running"],
        lambda app, queue, one: release(app, queue, one.id, one.token),
        question="release {}",
        effect=(
            "Each goes back to the queue. Its holder is not stopped, so the task may run twice. "
            "One that has started with acks_late off becomes a dead letter instead."
        ),
        done="Released {}.",
        too_late="no longer under that lease",
    ),
    Order(
        "revoke",
        "Revoke",
        "revoke_message",
        ["ready", "blocked", "scheduled", "running"],
        _revoke,
        question="revoke {}",
        effect=(
            "A worker discards each without running it, and until then it counts toward the "
            "depth. A task that has started runs on. This cannot be undone."
        ),
        done="Revoked {}.",
        too_late="revoked already, or no longer in the queue",
    ),
)


def ticket(queue: str, message: Glimpse, lease: LeaseStatus | None) -> str:
    """Signed, so that the confirmation and the log can trust the names in it."""
    chosen = Chosen(message.id, lease.token if lease else "", message.task or "", message.task_id)
    return signing.dumps(chosen, salt=_salt(storable_name(queue)))


def view(order: Order, page: base.Page, request: HttpRequest) -> HttpResponse:
    """Its query is that of the list, to which it returns."""
    page.require(request, "view_message", order.permission)
    key, back = request.GET.get("queue", ""), f"{page.url('messages')}?{request.GET.urlencode()}"
    if request.method != "POST":
        return page.not_posted(request, back)
    chosen = {}
    for signed in request.POST.getlist("message"):
        with suppress(signing.BadSignature):
            chosen[signed] = Chosen(*signing.loads(signed, salt=_salt(key)))
    if not chosen:
        messages.warning(request, "Nothing was changed. Select some messages first.")
    elif "confirmed" in request.POST:
        _give(order, page, request, key, list(chosen.values()))
    else:
        question = order.question.format(figures.counted(len(chosen), "message"))
        title = storable(f"In {key}, {question}?")
        context = {"order": order, "question": question, "chosen": chosen, "back": back}
        return page.render(request, "confirm_messages", title, **context)
    return HttpResponseRedirect(back)


def _give(
    order: Order, page: base.Page, request: HttpRequest, key: str, chosen: Sequence[Chosen]
) -> None:
    app, done = conf.celery_app(), []
    try:
        queue = status_of(app, key).name
        for one in chosen:
            if order.act(app, queue, one):
                done.append(one)
    except (OperationalError, WatermarksError) as error:
        messages.error(request, storable(str(error)))
    else:
        if missed := len(chosen) - len(done):
            were = f"{figures.counted(missed, 'message')} {'was' if missed == 1 else 'were'}"
            messages.info(request, f"{were} {order.too_late}.")
    if done:
        outcome = order.done.format(figures.counted(len(done), "message"))
        which = ", ".join(f"{one.task}[{one.task_id}]" for one in done)
        page.log(request, [(key, key)], storable(f"{outcome} {which}"))
        messages.success(request, outcome)


def _salt(key: str) -> str:
    return f"{__name__}:{storable(key)}"
