"""`watermarks status`"""

from __future__ import annotations

import click

from celery_watermarks.cli import output
from celery_watermarks.operations.queues import describe, queue_names

_HEADINGS = "QUEUE STATE DEPTH SOFT HARD READY LEASED SCHEDULED DEAD BYTES OLDEST".split()


@click.command("status")
@output.queue_option
@output.json_option
@click.pass_context
def command(ctx: click.Context, queues: tuple[str, ...], as_json: bool) -> None:
    """Show each queue's depth against its marks."""
    app = output.app_of(ctx)
    statuses = describe(app, queues or queue_names(app))
    if as_json:
        output.print_json({"queues": statuses})
        return
    output.print_table(
        _HEADINGS,
        (
            (
                *(queue.name, queue.state, queue.depth, queue.soft, queue.hard),
                *(queue.ready, queue.leased, queue.scheduled, queue.dead),
                output.size(queue.bytes),
                output.duration(queue.oldest_age) if queue.ready else None,
            )
            for queue in statuses
        ),
    )
