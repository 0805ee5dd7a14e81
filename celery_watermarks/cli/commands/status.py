"""`watermarks status`"""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import get_args

import click
from celery import Celery

from celery_watermarks.cli import output
from celery_watermarks.cli.status_table import print_statuses
from celery_watermarks.errors import StoreUnavailable, WatermarksError
from celery_watermarks.facts import QueueStatus, State
from celery_watermarks.operations.overview import Overview, overview
from celery_watermarks.operations.queues import memory_in_use, queue_names

_UNREADABLE = 3


@click.command("status")
@output.queue_option
@click.option("--watch", is_flag=True, help="Read again and again, until Ctrl-C.")
@click.option(
    "--interval",
    type=click.FloatRange(0.1, 86_400),
    default=2.0,
    show_default=True,
    help="Seconds between the readings of --watch.",
)
@click.option(
    "--check",
    is_flag=True,
    help="Exit with 0 for ok, 1 for soft, 2 for saturated or failing, 3 for unknown.",
)
@output.json_option
@click.pass_context
def command(
    ctx: click.Context,
    queues: tuple[str, ...],
    watch: bool,
    interval: float,
    check: bool,
    as_json: bool,
) -> None:
    """Show each queue's depth against its marks, and who fills it."""
    if watch and check:
        raise click.UsageError("--watch never exits, so it cannot be given with --check.")
    app, names = output.app_of(ctx), list(dict.fromkeys(queues)) or None
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(app, names, interval, as_json)
        return
    try:
        found, memory = overview(app, names), memory_in_use(app)
        unknown = sorted(set(queues) - set(queue_names(app))) if queues else []
    except WatermarksError as error:
        output.failure(error).show()
        ctx.exit(_UNREADABLE if check else 1)
    if as_json:
        output.print_json({**vars(found), "memory": memory})
    else:
        print_statuses(found, memory)
    for name in unknown:
        click.echo(f"Redis has no queue {name!r} yet.", err=True)
    if check:
        ctx.exit(max(map(_exit_code, found.queues), default=0))


def _exit_code(queue: QueueStatus) -> int:
    return get_args(State).index("saturated" if queue.failing else queue.state)


def _watch(app: Celery, names: Sequence[str] | None, interval: float, as_json: bool) -> None:
    while True:
        reading: Overview | str
        try:
            reading = overview(app, names)
        except StoreUnavailable as error:
            reading = output.failure(error).message
        if as_json:
            output.print_json({"error": reading} if isinstance(reading, str) else reading, None)
        else:
            _redraw(reading)
        time.sleep(interval)


def _redraw(reading: Overview | str) -> None:
    if sys.stdout.isatty():
        click.clear()
    click.echo(output.moment(datetime.now(timezone.utc)))
    if isinstance(reading, str):
        click.echo(reading)
    else:
        print_statuses(reading)
    click.echo()
