"""`watermarks scheduled`"""

from __future__ import annotations

from itertools import islice

import click

from celery_watermarks.cli import output
from celery_watermarks.operations.queues import scheduled_tasks


@click.command("scheduled")
@output.queue_option
@click.option("--limit", type=click.IntRange(min=1), default=100, show_default=True)
@output.json_option
@click.pass_context
def command(ctx: click.Context, queues: tuple[str, ...], limit: int, as_json: bool) -> None:
    """List the tasks that wait in Redis for their ETA, soonest first."""
    tasks = list(islice(scheduled_tasks(output.app_of(ctx), queues), limit + 1))
    if as_json:
        output.print_json(tasks[:limit])
    elif tasks:
        output.print_table(
            ("DUE", "TASK", "TASK ID", "QUEUE", "ARGS"),
            ((t.due_at, t.task, t.task_id, t.queue, t.args) for t in tasks[:limit]),
        )
    else:
        click.echo("Nothing is scheduled.")
    if len(tasks) > limit:
        click.echo(f"These are the first {limit:,}. Raise --limit to see more.", err=True)
