"""`watermarks pause`"""

from __future__ import annotations

import click

from celery_watermarks.cli import output, pausing


@click.command("pause")
@pausing.queues_argument
@output.json_option
@click.pass_context
def command(ctx: click.Context, queues: tuple[str, ...], as_json: bool) -> None:
    """Stop workers claiming from queues. Sends are accepted, and control tasks run."""
    pausing.set_paused(ctx, queues, True, as_json)
