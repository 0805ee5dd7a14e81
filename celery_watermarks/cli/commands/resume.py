"""`watermarks resume`"""

from __future__ import annotations

import click

from celery_watermarks.cli import output, pausing


@click.command("resume")
@pausing.queues_argument
@pausing.tasks_option
@output.json_option
@click.pass_context
def command(
    ctx: click.Context, queues: tuple[str, ...], tasks: tuple[str, ...], as_json: bool
) -> None:
    """Let workers claim from paused queues, or claim a paused task, again."""
    pausing.set_paused(ctx, queues, tasks, False, as_json)
