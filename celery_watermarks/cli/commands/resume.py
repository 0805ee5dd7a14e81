"""`watermarks resume`"""

from __future__ import annotations

import click

from celery_watermarks.cli import output, pausing


@click.command("resume")
@pausing.queues_argument
@output.json_option
@click.pass_context
def command(ctx: click.Context, queues: tuple[str, ...], as_json: bool) -> None:
    """Let workers claim from paused queues again."""
    pausing.set_paused(ctx, queues, False, as_json)
