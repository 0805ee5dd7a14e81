"""`watermarks ingress`"""

from __future__ import annotations

import signal
import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import click
from celery import Celery
from celery.bin.base import LOG_LEVEL

from celery_watermarks import values
from celery_watermarks.cli import output
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.mailboxes.ingress import Ingress, ingresses_of


@click.command("ingress")
@click.argument("names", nargs=-1, metavar="[MAILBOX]...")
@click.option("--once", is_flag=True, help="Stop when the mailboxes are empty.")
@click.option("--loglevel", "-l", type=LOG_LEVEL, default="INFO", show_default=True)
@output.json_option
@click.pass_context
def command(
    ctx: click.Context, names: tuple[str, ...], once: bool, loglevel: int, as_json: bool
) -> None:
    """Turn the envelopes of these mailboxes, or of all, into tasks."""
    app = output.app_of(ctx)
    chosen = _choose(app, names)
    app.log.setup_logging_subsystem(loglevel)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with ThreadPoolExecutor(len(chosen)) as threads:
        runs = {
            name: threads.submit(ingress.run, stop, until_empty=once)
            for name, ingress in chosen.items()
        }
        wait(runs.values(), return_when=FIRST_EXCEPTION)
        stop.set()
    outcomes = {name: run.result() for name, run in runs.items()}
    if as_json:
        output.print_json(outcomes)
    else:
        output.print_table(
            ("MAILBOX", "ENQUEUED", "ANSWERED", "BURIED"),
            ((name, n["enqueued"], n["answered"], n["buried"]) for name, n in outcomes.items()),
        )


def _choose(app: Celery, names: tuple[str, ...]) -> dict[str, Ingress]:
    app.loader.import_default_modules()
    known = ingresses_of(app)
    if not known:
        raise ConfigurationError(
            "The app has no Ingress. Create one in a module that its workers import."
        )
    for name in names:
        values.choice("The mailbox", name, known)
    return {name: known[name] for name in names or known}
