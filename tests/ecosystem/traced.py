"""Tasks under Sentry or OpenTelemetry, whose reports go to the ledger and nowhere else."""

import json
import os

from celery_watermarks import WatermarkTask
from devtools.servers import HOST
from tests.support.app import VARIABLE


def register(app, ledger):
    if VARIABLE in os.environ:
        {"sentry": _start_sentry, "otel": _start_otel}[app.conf.tracer](ledger)

    @app.task(name="charge", shared=False, base=WatermarkTask, once=True)
    def charge():
        if not ledger.redis.exists("open:mended"):
            raise ValueError("declined")
        receipt.delay_on_commit()

    @app.task(name="receipt", shared=False, base=WatermarkTask)
    def receipt():
        pass


def _start_sentry(ledger):
    import sentry_sdk
    from sentry_sdk.transport import Transport

    class ToLedger(Transport):
        def capture_envelope(self, envelope):
            for item in envelope.items:
                payload = json.loads(item.get_bytes())
                if item.type == "event":
                    ledger.write("error", payload["contexts"]["trace"]["trace_id"])
                for span in payload["items"] if item.type == "span" else ():
                    if span["is_segment"]:
                        ledger.write("span", [span["name"], span["trace_id"]])

    sentry_sdk.init(f"http://key@{HOST}/1", transport=ToLedger, traces_sample_rate=1.0, debug=True)


def _start_otel(ledger):
    from opentelemetry import trace
    from opentelemetry.instrumentation.celery import CeleryInstrumentor
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class ToLedger(SpanProcessor):
        def on_end(self, span):
            trace_id = f"{span.context.trace_id:032x}"
            ledger.write("span", [span.name.removeprefix("run/"), trace_id])
            if not span.status.is_ok:
                ledger.write("error", trace_id)

    provider = TracerProvider()
    provider.add_span_processor(ToLedger())
    trace.set_tracer_provider(provider)
    CeleryInstrumentor().instrument()
