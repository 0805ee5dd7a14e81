"""`watermarks pause`"""

from __future__ import annotations

import click

from celery_watermarks.cli import output, pausing


@click.command("pause")
@pausing.queues_argument
@pausing.tasks_option
@output.json_option
@click.pass_context
def command(
    ctx: click.Context, queues: tuple[str, ...], tasks: tuple[str, ...], as_json: bool
) -> None:
    """Stop workers claiming from queues, or claiming one task. Sends are still accepted."""
    pausing.set_paused(ctx, queues, tasks, True, as_json)
