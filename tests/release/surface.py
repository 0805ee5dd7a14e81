"""Lists what is public, one fact a line. Run it to add the new ones to `surface.txt`."""

import dataclasses
import inspect
import sys
from importlib import import_module
from pathlib import Path

import click
import django
from django.conf import settings
from django.core.management import call_command, get_commands, load_command_class

RECORD = Path(__file__).with_name("surface.txt")

MODULES = {
    "celery_watermarks": None,
    "celery_watermarks.mailboxes": None,
    "celery_watermarks.metrics": None,
    "celery_watermarks.testing": None,
    "celery_watermarks.errors": ["NotStored", "Unroutable"],
    "celery_watermarks.pytest_plugin": ["watermarks_app", "watermarks_broker"],
    "celery_watermarks.records": ["QueueStatus"],
    "celery_watermarks.signals": ["episode_closed", "episode_opened"],
    "django_celery_watermarks.middleware": ["QueueSaturatedMiddleware"],
    "django_celery_watermarks.outbox": ["send_on_commit"],
    "django_celery_watermarks.views": ["metrics"],
}


def of_object(name, value):
    yield f"name {name}"
    if inspect.isclass(value):
        ours = [base for base in value.__mro__ if "celery_watermarks" in base.__module__]
        for member in {key for base in ours for key in vars(base)}:
            if member == "__init__" or not member.startswith("_"):
                yield from of_object(f"{name}.{member}", getattr(value, member))
        if dataclasses.is_dataclass(value):
            yield from (f"name {name}.{field.name}" for field in dataclasses.fields(value))
    elif inspect.isfunction(value) or inspect.ismethod(value):
        for position, parameter in enumerate(inspect.signature(value).parameters.values()):
            if parameter.kind is not parameter.POSITIONAL_ONLY:
                yield f"parameter {name}({parameter.name})"
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and ".QueueStatus." not in name:
                yield f"parameter {name}({parameter.name}) is number {position}"
            if parameter.default is not parameter.empty:
                yield f"parameter {name}({parameter.name}) is optional"


def of_command(name, command):
    yield f"command {name}"
    yield from (f"flag {name} {flag}" for option in command.params for flag in option.opts)
    if isinstance(command, click.Group):
        for child in command.list_commands(None):
            yield from of_command(f"{name} {child}", command.get_command(None, child))


def of_django():
    from django_celery_watermarks import conf, models

    yield from (f"setting WATERMARKS[{name}]" for name in conf._READERS)
    for model in (models.DeadLetter, models.InboxEntry, models.OutboxMessage):
        yield from (f"field {model.__name__}.{field.name}" for field in model._meta.fields)
    for name, app in get_commands().items():
        if app == "django_celery_watermarks":
            parser = load_command_class(app, name).create_parser("manage.py", name)
            yield from (f"flag manage.py {name} {flag}" for flag in parser._option_string_actions)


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


def current():
    from celery_watermarks import cli, limits
    from celery_watermarks.transport import options, sending

    for module_name, names in MODULES.items():
        module = import_module(module_name)
        for name in names or module.__all__:
            yield from of_object(f"{module_name}.{name}", getattr(module, name))
    yield from (f"transport option {name}" for name in options._KNOWN)
    yield from (f"limit {name}" for name in limits._READERS)
    yield from (
        f"call option {name}" for name in sending.SEND_PROPERTIES if "watermarks" not in name
    )
    yield from of_command("watermarks", cli.watermarks)
    yield from of_django()
    yield from of_metrics()


if __name__ == "__main__":
    settings.configure(
        INSTALLED_APPS=["django_celery_watermarks"],
        DATABASES={
            "default": {
                "ENGINE": "django.db.backends.sqlite3",
                "NAME": "file:surface?mode=memory&cache=shared",
            }
        },
    )
    django.setup()
    call_command("migrate", verbosity=0)
    if sys.argv[1:] == ["--print"]:
        print(*sorted(set(current())), sep="\n")
    else:
        recorded = RECORD.read_text().splitlines() if RECORD.exists() else []
        RECORD.write_text("".join(f"{line}\n" for line in sorted({*recorded, *current()})))
