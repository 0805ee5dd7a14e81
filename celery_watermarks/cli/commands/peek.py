"""`watermarks peek`"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

import click

from celery_watermarks.cli import output
from celery_watermarks.operations.peeking import STAGES, Glimpse, peek, search
from celery_watermarks.store.peeking import Stage


@click.command("peek")
@click.argument("queue", required=False)
@click.option("--state", "stages", type=click.Choice(STAGES), multiple=True, help="Repeatable.")
@click.option("--task", metavar="NAME", help="Only this task's.")
@click.option("--tenant", metavar="NAME", help="Only this tenant's.")
@click.option("--text", default="", metavar="WORDS", help="Only those with all these words.")
@click.option("--limit", type=click.IntRange(min=1), default=20, show_default=True)
@output.json_option
@click.pass_context
def command(
    ctx: click.Context,
    queue: str | None,
    stages: tuple[Stage, ...],
    task: str | None,
    tenant: str | None,
    text: str,
    limit: int,
    as_json: bool,
) -> None:
    """List a queue's messages, next first. QUEUE is the default queue unless given."""
    app = output.app_of(ctx)
    queue, stages = app.conf.task_default_queue if queue is None else queue, stages or STAGES
    found: Iterable[Glimpse]
    if task or tenant or text:
        bounds = {"most": limit + 1, "most_looked_at": sys.maxsize}
        found = search(app, queue, text, stages, task=task, tenant=tenant, **bounds).messages
    else:
        found = peek(app, queue, stages)
    with output.first_of(found, limit) as messages:
        if as_json:
            output.print_json(messages)
        elif messages:
            _print(messages)
        else:
            click.echo("No messages.")


def _print(messages: Sequence[Glimpse]) -> None:
    rows = [
        {
            "STATE": one.state + " (revoked)" * one.revoked,
            "AT": one.at,
            "PRIORITY": one.priority,
            "TASK": one.task,
            "TASK ID": one.task_id,
            "TENANT": one.tenant,
            "WAITS FOR": one.waits_for,
            "BYTES": one.bytes,
            "ARGS": one.args,
            "KWARGS": one.kwargs,
        }
        for one in messages
    ]
    output.print_rows(rows, only_if_used=("TENANT", "WAITS FOR"))
