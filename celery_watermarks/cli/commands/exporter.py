"""`watermarks exporter`"""

from __future__ import annotations

import signal
import sys
import time
from contextlib import suppress
from importlib.resources import files

import click
from prometheus_client import CollectorRegistry, start_http_server

from celery_watermarks import apps
from celery_watermarks.cli import output
from celery_watermarks.metrics.collector import DEFAULT_TIMEOUT, WatermarksCollector
from celery_watermarks.outbox import storage

_SHIPPED = {"alerts": "alerts.yml", "dashboard": "dashboard.json"}


@click.command("exporter")
@click.option("--port", type=click.IntRange(0, 65535), default=9819, show_default=True)
@click.option("--address", default="127.0.0.1", show_default=True, help="0.0.0.0 in a container.")
@click.option(
    "--timeout",
    type=float,
    default=DEFAULT_TIMEOUT,
    show_default=True,
    help="Seconds after which a scrape answers without what it could not read.",
)
@click.option(
    "--print",
    "shipped",
    type=click.Choice(list(_SHIPPED)),
    help="Print the Prometheus alert rules or the Grafana dashboard, and exit.",
)
@output.json_option
@click.pass_context
def command(
    ctx: click.Context, port: int, address: str, timeout: float, shipped: str | None, as_json: bool
) -> None:
    """Serve Prometheus metrics for the whole fleet. It keeps serving while Redis is down."""
    if shipped:
        _print_file(_SHIPPED[shipped], as_json)
        return
    app = output.app_of(ctx)
    if apps.uses_watermarks(app) or not storage.is_present():
        # Unlike an outage, a wrong setting will not pass.
        apps.link_of(app)
    registry = CollectorRegistry()
    registry.register(WatermarksCollector(app, timeout))
    try:
        server, _ = start_http_server(port, address, registry)
    except (OSError, UnicodeError) as error:
        raise click.ClickException(
            f"Cannot listen on port {port} of {address!r}: {error}. Change --port or --address."
        ) from error
    # A container's first process ignores the signals that it does not handle.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    url = f"http://{f'[{address}]' if ':' in address else address}:{server.server_port}/metrics"
    if as_json:
        output.print_json({"url": url}, indent=None)
    else:
        click.echo(f"Serving metrics at {url}")
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(3600)


def _print_file(name: str, as_json: bool) -> None:
    text = files("celery_watermarks.metrics").joinpath(name).read_text("utf-8")
    if as_json and not name.endswith(".json"):
        output.print_json({"name": name, "text": text})
    else:
        click.echo(text, nl=False)
