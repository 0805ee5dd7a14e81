"""What `pause` and `resume` share."""

from __future__ import annotations

from collections.abc import Sequence

import click
from celery import Celery

from celery_watermarks.cli import output
from celery_watermarks.operations import control
from celery_watermarks.operations.queues import check_exists
from celery_watermarks.operations.tasks import doubt_about

queues_argument = click.argument("queues", metavar="[QUEUE]...", nargs=-1)
tasks_option = click.option(
    "--task", "tasks", multiple=True, metavar="NAME", help="A task, in every queue. Repeatable."
)

_PAUSED = {
    "queue": "Paused {}. It still accepts sends, and tasks that workers hold still run.",
    "task": "Paused task {}. Its messages wait in every queue. Those that workers hold still run.",
}
_SAID = {
    (True, False): "{} was paused already.",
    (False, True): "Resumed {}.",
    (False, False): "{} was not paused.",
}


def set_paused(
    ctx: click.Context, queues: Sequence[str], tasks: Sequence[str], paused: bool, as_json: bool
) -> None:
    if bool(queues) == bool(tasks):
        raise click.UsageError(
            "Name queues or give --task, but not both: a task is paused in every queue."
            if queues
            else "Name a queue, or give --task NAME."
        )
    app, kind = output.app_of(ctx), "queue" if queues else "task"
    changes = _of_queues(app, queues, paused) if queues else _of_tasks(app, tasks, paused)
    if as_json:
        output.print_json([{kind: n, "paused": paused, "changed": c} for n, c in changes.items()])
        return
    for name, changed in changes.items():
        click.echo(_SAID.get((paused, changed), _PAUSED[kind]).format(repr(name)))


def _of_queues(app: Celery, queues: Sequence[str], paused: bool) -> dict[str, bool]:
    check_exists(app, *queues)
    order = control.pause if paused else control.resume
    return {queue: order(app, queue) for queue in dict.fromkeys(queues)}


def _of_tasks(app: Celery, tasks: Sequence[str], paused: bool) -> dict[str, bool]:
    order = control.pause_task if paused else control.resume_task
    changes = {task: order(app, task) for task in dict.fromkeys(tasks)}
    for task, changed in changes.items():
        # It may be another app's, so the order stands.
        if (paused or not changed) and (doubt := doubt_about(app, task)):
            click.echo(f"Warning: {doubt}", err=True)
    return changes
