"""Describes a stored message without unpickling or importing anything that it names."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from celery import Celery
from kombu.utils.imports import symbol_by_name

from celery_watermarks import values
from celery_watermarks.dead_letters.arguments import uncut
from celery_watermarks.mailboxes.showing import show
from celery_watermarks.transport import codec, flow_headers

logger = logging.getLogger("celery_watermarks")

_LONGEST_TEXT = 2_000
_LARGEST_BODY_READ = 1_000_000


@dataclass(frozen=True)
class Summary:
    task: str | None = None
    args: str | None = None
    """As the sender showed them, so `argsrepr` holds, and then redacted."""
    kwargs: str | None = None
    may_be_in_chord: bool = False
    headers: dict[str, Any] = field(default_factory=dict)


def as_text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()


def redactor(app: Celery, task: str | None) -> Callable[[str], str]:
    """The `watermarks_redact` setting is a function of a task's name and a text, or its path."""
    if not (given := app.conf.get("watermarks_redact")):
        return lambda text: text
    try:
        hook = symbol_by_name(given)
    except (AttributeError, ImportError, ValueError):
        hook = None
    if not callable(hook):
        values.refuse("watermarks_redact", given, "a function of (task, text), or its dotted path")

    def redact(text: str) -> str:
        try:
            return text and str(hook(task, text))
        except Exception as error:
            logger.warning("The watermarks_redact hook raised %s.", type(error).__name__)
            return "(hidden: the redaction hook failed)"

    return redact


def task_name_of(stored: bytes, task_id: str) -> str | None:
    if opened := _open(stored, task_id):
        return _task_name(opened)
    return shown.route if (shown := show(stored)) else None


def tenant_in(stored: bytes, task_id: str) -> str:
    """Empty if the message has none."""
    opened = _open(stored, task_id)
    tenant = opened.headers.get(flow_headers.TENANT) if opened else None
    return tenant if isinstance(tenant, str) else ""


def summarise(app: Celery, stored: bytes, task_id: str, *, whole: bool = False) -> Summary:
    """The arguments are cut short, as for a list, unless `whole`."""
    if not (opened := _open(stored, task_id)):
        return summarise_mail(app, stored, whole=whole)
    task, headers, body = _task_name(opened), opened.headers, _json_body(opened)
    args, kwargs, embedded = body, None, None
    if task and isinstance(body, list) and len(body) == 3:
        args, kwargs, embedded = body
    elif task and isinstance(body, dict):
        args, kwargs, embedded = body.get("args"), body.get("kwargs"), body
    redact = redactor(app, task)
    given = [headers.get("argsrepr", args), headers.get("kwargsrepr", kwargs)]
    if whole:
        given = [uncut(given[0], args), uncut(given[1], kwargs)]
    longest = None if whole else _LONGEST_TEXT
    shown = [None if value is None else redact(as_text(value))[:longest] for value in given]
    in_chord = _names_a_chord(embedded) if isinstance(embedded, dict) else headers.get("group")
    return Summary(task, shown[0], shown[1], bool(in_chord), headers)


def summarise_mail(app: Celery, stored: bytes, *, whole: bool = False) -> Summary:
    if not (shown := show(stored)):
        return Summary()
    args = redactor(app, shown.route)(as_text(shown.payload))[: None if whole else _LONGEST_TEXT]
    return Summary(shown.route, args, headers=shown.headers)


def _names_a_chord(embedded: dict[str, Any]) -> bool:
    """In a chord of chains, only the last step of each names it."""
    chain = embedded.get("chain")
    last = chain[0] if isinstance(chain, list) and chain else None
    options = last.get("options") if isinstance(last, dict) else None
    return bool(embedded.get("chord") or (isinstance(options, dict) and options.get("chord")))


def _open(stored: bytes, task_id: str) -> codec.MessageParts | None:
    try:
        return codec.decode(stored, task_id, inert=True)
    except ValueError:
        return None


def _task_name(opened: codec.MessageParts) -> str | None:
    fields = opened.headers if "task" in opened.headers else _json_body(opened)
    task = fields.get("task") if isinstance(fields, dict) else None
    return None if task is None else as_text(task)


def _json_body(opened: codec.MessageParts) -> Any:
    if opened.content_type != "application/json" or len(opened.body) > _LARGEST_BODY_READ:
        return None
    try:
        return json.loads(opened.body)
    except (RecursionError, ValueError):
        return None
