"""`watermarks top`"""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import click
from celery import Celery
from rich.console import Console, RenderableType
from rich.live import Live

from celery_watermarks.cli import output, top_screen, top_views
from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.facts import History
from celery_watermarks.operations.history import histories
from celery_watermarks.operations.overview import Overview, overview
from celery_watermarks.operations.queues import check_exists
from celery_watermarks.operations.tasks import tasks_of

_SPARKLINE_SECONDS = 15 * 60
_SPARKLINE_KEPT_SECONDS = 10
_MOST_SPARKLINES = 60
_UNBOUNDED = 1_000_000


@click.command("top")
@click.option(
    "--by", type=click.Choice(("queue", "task", "tenant")), default="queue", show_default=True
)
@output.queue_option
@click.option(
    "--interval",
    type=click.FloatRange(0.1, 86_400),
    default=2.0,
    show_default=True,
    help="Seconds between readings.",
)
@click.option("--once", is_flag=True, help="Print one reading, as it does without a terminal.")
@output.json_option
@click.pass_context
def command(
    ctx: click.Context,
    by: str,
    queues: tuple[str, ...],
    interval: float,
    once: bool,
    as_json: bool,
) -> None:
    """Watch the queues, their tasks or their tenants, trouble first, until Ctrl-C."""
    app, names = output.app_of(ctx), list(dict.fromkeys(queues)) or None
    if names:
        check_exists(app, *names)
    if as_json:
        output.print_json(_rows(app, overview(app, names), by))
    elif once or not sys.stdout.isatty():
        console = Console(width=None if sys.stdout.isatty() else _UNBOUNDED)
        output.print_drawn(_draw(app, names, by, console.width, _UNBOUNDED), console)
    else:
        with suppress(KeyboardInterrupt):
            _watch(app, names, by, interval)


def _watch(app: Celery, names: Sequence[str] | None, by: str, interval: float) -> None:
    with Live(screen=True, auto_refresh=False) as live:
        while True:
            try:
                drawn = _draw(app, names, by, *live.console.size)
            except StoreUnavailable as error:
                drawn = top_screen.message(output.failure(error).message)
            live.update(drawn, refresh=True)
            time.sleep(interval)


def _rows(app: Celery, found: Overview, by: str) -> Sequence[object]:
    if by == "task":
        return tasks_of(app, found.queues)
    if by == "tenant":
        return top_views.tenants_in(found.queues)
    return top_views.trouble_first(found.queues)


def _draw(
    app: Celery, names: Sequence[str] | None, by: str, width: int, height: int
) -> RenderableType:
    found = overview(app, names)
    if by == "task":
        view = top_views.by_task(tasks_of(app, found.queues), found)
    elif by == "tenant":
        view = top_views.by_tenant(top_views.tenants_in(found.queues))
    else:
        queues = top_views.trouble_first(found.queues)
        in_sight = frozenset(queue.name for queue in queues[: min(height, _MOST_SPARKLINES)])
        period = time.monotonic() // _SPARKLINE_KEPT_SECONDS
        view = top_views.by_queue(queues, _histories(app, in_sight, period))
    return top_screen.screen(view, found, width, height)


@lru_cache(maxsize=1)
def _histories(app: Celery, queues: frozenset[str], period: float) -> dict[str, History]:
    """They change by the minute, so one reading serves for a `period`."""
    return histories(app, queues, _SPARKLINE_SECONDS)
