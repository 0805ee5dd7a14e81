"""`celery -A APP watermarks ...`

Every `celery` command loads this module, so each subcommand's own is loaded only to be used.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

import click

from celery_watermarks.errors import WatermarksError

# Each has a module of its name, which has a `command`.
_COMMANDS = ("dead", "scheduled", "status")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except WatermarksError as error:
            raise click.ClickException(str(error)) from error


watermarks = _Commands("watermarks", help="Inspect and run the queues of a watermarks:// broker.")
