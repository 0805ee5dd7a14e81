"""`watermarks history`"""

from __future__ import annotations

import click

from celery_watermarks import units
from celery_watermarks.cli import output
from celery_watermarks.cli.times import Duration
from celery_watermarks.facts import HistoryPoint, Span
from celery_watermarks.operations.history import history

_HEADINGS = (
    "FROM",
    "DEPTH",
    "OLDEST",
    "SENT",
    "REFUSED",
    "ACKED",
    "BURIED",
    "WAIT P50",
    "WAIT P99",
)


@click.command("history")
@click.argument("queue", required=False)
@click.option(
    "--last",
    "seconds",
    type=Duration(),
    default="30m",
    show_default=True,
    help="By the minute for up to a day, and by the hour for up to a week.",
)
@output.json_option
@click.pass_context
def command(ctx: click.Context, queue: str | None, seconds: float, as_json: bool) -> None:
    """Show a queue's past. QUEUE is the default queue unless given."""
    app = output.app_of(ctx)
    found = history(app, app.conf.task_default_queue if queue is None else queue, seconds)
    if as_json:
        output.print_json(found)
        return
    if found.points:
        colours = ["red" if point.refused else None for point in found.points]
        output.print_table(_HEADINGS, map(_row, found.points), colours)
    else:
        click.echo("Nothing has been sent to it yet.")
    if spans := sorted((*found.episodes, *found.overrides), key=lambda span: span.start):
        click.echo("\n" + "\n".join(output.printable(_line(span)) for span in spans))


def _row(point: HistoryPoint) -> tuple[object, ...]:
    waits = map(output.time_taken, (point.wait.p50, point.wait.p99)) if point.wait else (None, None)
    oldest = units.duration(point.oldest_age) if point.oldest_age else None
    counts = (point.sent, point.refused, point.acknowledged, point.buried)
    return (output.utc(point.at), point.depth, oldest, *counts, *waits)


def _line(span: Span) -> str:
    end = output.moment(output.utc(span.end)) if span.end else "now"
    what = f"override {output.changes_text(span.override)}" if span.override else "episode"
    return f"{output.moment(output.utc(span.start))} to {end}: {what}"
