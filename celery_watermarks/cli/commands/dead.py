"""`watermarks dead`"""

from __future__ import annotations

import click

from celery_watermarks.cli import output
from celery_watermarks.operations.letters import dead_letters

command = click.Group("dead", help="Work with dead letters.")


@command.command("list")
@output.queue_option
@output.json_option
@click.pass_context
def list_letters(ctx: click.Context, queues: tuple[str, ...], as_json: bool) -> None:
    """List dead letters, oldest first."""
    letters = list(dead_letters(output.app_of(ctx), queues))
    if as_json:
        output.print_json(letters)
    elif letters:
        output.print_table(
            ("ID", "BURIED", "QUEUE", "TASK", "REASON", "DETAIL"),
            ((d.id, d.buried_at, d.queue, d.task, d.reason, d.detail) for d in letters),
        )
    else:
        click.echo("There are no dead letters.")
