"""`celery -A APP watermarks ...`

Every `celery` command loads this module, so each subcommand's own is loaded only to be used.
"""

from __future__ import annotations

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from celery_watermarks.errors import WatermarksError

_COMMANDS = f"{__name__}.commands"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in iter_modules(import_module(_COMMANDS).__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{_COMMANDS}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except WatermarksError as error:
            # Imported only now, since it loads Rich.
            from celery_watermarks.cli.output import failure

            raise failure(error) from error


watermarks = _Commands("watermarks", help="Inspect and run the queues of a watermarks:// broker.")
