"""Lists what the manual shows, one fact a line. Run it to add the new ones to `surface.txt`."""

import dataclasses
import inspect
import re
import sys
from importlib import import_module
from pathlib import Path

import click
import django
from django.conf import settings
from django.core.management import BaseCommand, call_command, get_commands, load_command_class

from devtools import REPOSITORY

RECORD = Path(__file__).with_name("surface.txt")
WORD = r"(?<![\w-])--?[a-z][\w-]*|\w+"

# The names that the manual shows. `None` stands for a module's `__all__`.
MODULES = {
    "celery_watermarks": None,
    "celery_watermarks.asgi": None,
    "celery_watermarks.errors": "Unroutable",
    "celery_watermarks.mailboxes": None,
    "celery_watermarks.metrics": "WatermarksCollector",
    "celery_watermarks.operations.control": "clear_override override pause resume",
    "celery_watermarks.operations.messages": "revoke run_now",
    "celery_watermarks.operations.peeking": "search",
    "celery_watermarks.pytest_plugin": "watermarks_app watermarks_broker",
    "celery_watermarks.signals": "episode_closed episode_opened",
    "celery_watermarks.testing": "FakeBroker",
    "django_celery_watermarks.admin": "register",
    "django_celery_watermarks.middleware": "QueueSaturatedMiddleware",
    "django_celery_watermarks.models": "DeadLetter InboxEntry OutboxMessage",
    "django_celery_watermarks.outbox": "send_on_commit",
    "django_celery_watermarks.tasks": "options",
    "django_celery_watermarks.views": "metrics",
}
# What it shows of each class. `__init__` is there if users make one themselves.
MEMBERS = {
    "Call": "abandon aresult done result",
    "Client": "__init__ acall async_stub call close collect stub submit",
    "Envelope": "__init__ from_bytes result to_bytes",
    "FakeBroker": "__init__ closed_throttles drain_outbox fill make_room outbox run sent",
    "Ingress": "__init__ bind route run",
    "Mailbox": "__init__ aack_up_to ack_up_to apull asend forward pull send",
    "RemoteError": "__init__",
    "Source": "ack_up_to pull",
    "Throttle": "__init__",
    "WatermarkTask": """aapply_async_on_commit adelay_on_commit apply_async_on_commit control
        dead_letter delay_on_commit on_saturated once postpone postpone_max_age
        saturation_timeout using close_throttle debounce ordered_by tenant tenant_by throttles
        unique_by aapply_async adelay""",
    "WatermarksCollector": "__init__",
}
# A result backend stores an exception's module and name, and imports it again from those.
EXCEPTION_MODULES = ("celery_watermarks.errors", "celery_watermarks.mailboxes.errors")


def words_of_the_manual():
    """Those in its blocks and spans of code."""
    pages = [REPOSITORY / "README.md", *(REPOSITORY / "docs").rglob("*.md")]
    code = [
        span for page in pages for span in re.findall(r"```.*?```|`.*?`", page.read_text(), re.S)
    ]
    return set(re.findall(WORD, " ".join(code)))


def of_object(name, value, shown):
    yield f"name {name}"
    if inspect.isclass(value):
        for member in MEMBERS.get(value.__name__, "").split():
            if hasattr(value, member):
                yield from of_object(f"{name}.{member}", getattr(value, member), shown)
    elif inspect.isfunction(value) or inspect.ismethod(value):
        parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
        for position, parameter in enumerate(parameters):
            if parameter.name in shown:
                yield f"parameter {name}({parameter.name})"
                if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                    yield f"parameter {name}({parameter.name}) is number {position}"
                if parameter.default is not parameter.empty:
                    yield f"parameter {name}({parameter.name}) is optional"


def of_records(shown):
    """Users are handed these, so their fields count and their places do not."""
    from celery_watermarks.facts import QueueStatus
    from celery_watermarks.mailboxes import Envelope
    from celery_watermarks.testing import SentTask

    for record in (Envelope, QueueStatus, SentTask):
        names = {*dir(record), *(field.name for field in dataclasses.fields(record))}
        yield from (f"field {record.__name__}.{name}" for name in names & shown if name[0] != "_")


def of_exceptions():
    for module in map(import_module, EXCEPTION_MODULES):
        for value in vars(module).values():
            if inspect.isclass(value) and issubclass(value, Exception):
                yield f"exception {value.__module__}.{value.__qualname__}"


def of_command(name, command, shown):
    yield f"command {name}"
    flags = {flag for option in command.params for flag in option.opts if flag.startswith("-")}
    yield from (f"flag {name} {flag}" for flag in flags & shown)
    if isinstance(command, click.Group):
        for child in command.list_commands(None):
            yield from of_command(f"{name} {child}", command.get_command(None, child), shown)


def of_django(shown):
    from django_celery_watermarks import conf

    def flags(command):
        return set(command.create_parser("manage.py", "")._option_string_actions)

    yield from (f"setting WATERMARKS[{name}]" for name in conf._READERS if name in shown)
    for name, app in get_commands().items():
        if app == "django_celery_watermarks":
            ours = flags(load_command_class(app, name)) - flags(BaseCommand())
            yield f"command manage.py {name}"
            yield from (f"flag manage.py {name} {flag}" for flag in ours & shown)


def of_metrics():
    from celery import Celery

    from celery_watermarks.metrics import WatermarksCollector
    from devtools.servers import HOST, RedisServer

    with RedisServer() as server:
        app = Celery(broker=f"watermarks://{HOST}:{server.port}/0")
        app.conf.broker_transport_options = {"watermarks": {"*": {"soft": 1, "hard": 2}}}
        app.send_task("anything")
        for family in WatermarksCollector(app).collect():
            yield f"metric {family.name} is a {family.type}"
            for sample in family.samples:
                yield from (f"metric {family.name} has label {label}" for label in sample.labels)


def current(shown):
    """The facts that hold now, of those options, flags and parameters that are in `shown`."""
    from celery_watermarks import cli, limits
    from celery_watermarks.producer import flows
    from celery_watermarks.transport import options, sending

    for module_name, names in MODULES.items():
        module = import_module(module_name)
        for name in names.split() if names else module.__all__:
            yield from of_object(f"{module_name}.{name}", getattr(module, name), shown)
    yield from (f"transport option {name}" for name in options._KNOWN if name in shown)
    yield from (f"limit {name}" for name in limits._READERS if name in shown)
    call_options = sending.SEND_PROPERTIES | flows.CALL_OPTIONS
    yield from (f"call option {name}" for name in call_options if name in shown)
    yield from of_records(shown)
    yield from of_exceptions()
    yield from of_command("watermarks", cli.watermarks, shown)
    yield from of_django(shown)
    yield from of_metrics()


if __name__ == "__main__":
    contrib = [f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes")]
    settings.configure(
        INSTALLED_APPS=[*contrib, "django_celery_watermarks"],
        DATABASES={
            "default": {
                "ENGINE": "django.db.backends.sqlite3",
                "NAME": "file:surface?mode=memory&cache=shared",
            }
        },
    )
    django.setup()
    call_command("migrate", verbosity=0)
    recorded = RECORD.read_text().splitlines() if RECORD.exists() else []
    shown = words_of_the_manual()
    # What a page once showed is still looked for after that page has dropped it.
    once_shown = shown | set(re.findall(WORD, " ".join(recorded)))
    facts = {*current(shown), *set(current(once_shown)).intersection(recorded)}
    if sys.argv[1:] == ["--print"]:
        print(*sorted(facts), sep="\n")
    else:
        RECORD.write_text("".join(f"{line}\n" for line in sorted({*recorded, *facts})))
