"""`watermarks scheduled`"""

from __future__ import annotations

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
    with output.first_of(scheduled_tasks(output.app_of(ctx), queues), limit) as tasks:
        if as_json:
            output.print_json(tasks)
        elif tasks:
            output.print_table(
                ("DUE", "TASK", "TASK ID", "QUEUE", "ARGS"),
                ((t.due_at, t.task, t.task_id, t.queue, t.args) for t in tasks),
            )
        else:
            click.echo("Nothing is scheduled.")
