"""`watermarks peek`"""

from __future__ import annotations

import click

from celery_watermarks.cli import output
from celery_watermarks.operations.peeking import STAGES, peek
from celery_watermarks.store.peeking import Stage


@click.command("peek")
@click.argument("queue", required=False)
@click.option("--state", "stages", type=click.Choice(STAGES), multiple=True, help="Repeatable.")
@click.option("--limit", type=click.IntRange(min=1), default=20, show_default=True)
@output.json_option
@click.pass_context
def command(
    ctx: click.Context, queue: str | None, stages: tuple[Stage, ...], limit: int, as_json: bool
) -> None:
    """List a queue's messages, next first. QUEUE is the default queue unless given."""
    app = output.app_of(ctx)
    found = peek(app, app.conf.task_default_queue if queue is None else queue, stages or STAGES)
    with output.first_of(found, limit) as messages:
        if as_json:
            output.print_json(messages)
        elif messages:
            output.print_table(
                ("STATE", "AT", "PRIORITY", "TASK", "TASK ID", "BYTES", "ARGS", "KWARGS"),
                (
                    (m.state, m.at, m.priority, m.task, m.task_id, m.bytes, m.args, m.kwargs)
                    for m in messages
                ),
            )
        else:
            click.echo("No messages.")
