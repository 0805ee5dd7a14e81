"""What `pause` and `resume` share."""

from __future__ import annotations

from collections.abc import Sequence

import click

from celery_watermarks.cli import output
from celery_watermarks.operations import control
from celery_watermarks.operations.queues import check_exists

queues_argument = click.argument("queues", metavar="QUEUE...", nargs=-1, required=True)

_SAID = {
    (True, True): "Paused {}. It still accepts sends, and tasks that workers hold still run.",
    (True, False): "{} was paused already.",
    (False, True): "Resumed {}.",
    (False, False): "{} was not paused.",
}


def set_paused(ctx: click.Context, queues: Sequence[str], paused: bool, as_json: bool) -> None:
    app, order = output.app_of(ctx), control.pause if paused else control.resume
    check_exists(app, *queues)
    changes = {queue: order(app, queue) for queue in dict.fromkeys(queues)}
    if as_json:
        output.print_json(
            [{"queue": q, "paused": paused, "changed": c} for q, c in changes.items()]
        )
        return
    for queue, changed in changes.items():
        click.echo(_SAID[paused, changed].format(repr(queue)))
