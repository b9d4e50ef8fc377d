"""The OpenTelemetry SDK's provider and OTLP/HTTP exporter, which the standard `OTEL_*` variables configure."""

import atexit
import logging
import os
import threading
from importlib.metadata import version

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from boards.engine.tracing.ids import TaskIdGenerator
from boards.engine.worker.leases import get_worker_name

_PROTOCOL = "http/protobuf"
_EXIT_TIMEOUT_SECONDS = 2.0


def create_provider() -> TracerProvider | None:
    """Return a provider that exports in the background, or None if `OTEL_TRACES_EXPORTER` leaves out OTLP.

    It must not become the global provider: the model and MCP SDKs would then record URLs and exceptions' messages.
    """
    exporter_names = os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"
    if "otlp" not in exporter_names.lower().replace(",", " ").split():
        return None
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol and protocol.strip() != _PROTOCOL:
        raise ValueError(f"the OTLP protocol must be {_PROTOCOL}, not “{protocol}”.")
    default_attributes = {
        "service.name": "crewboard",
        "service.version": version("crewboard"),
        "service.instance.id": get_worker_name(),
    }
    resource = Resource.create(default_attributes).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, id_generator=TaskIdGenerator(), shutdown_on_exit=False)
    logging.getLogger("opentelemetry.util.re").addFilter(_redact_header_warning)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    atexit.register(_shut_down_provider, provider)
    return provider


def _redact_header_warning(record: logging.LogRecord) -> bool:
    """Replace the SDK's warning about a malformed header, which quotes the header's value."""
    record.msg = (
        "An entry of OTEL_EXPORTER_OTLP_HEADERS or OTEL_EXPORTER_OTLP_TRACES_HEADERS is ignored, "
        "because it is not NAME=VALUE with a URL-encoded value."
    )
    record.args = ()
    return True


def _shut_down_provider(provider: TracerProvider) -> None:
    """Export the remaining spans, with a timeout. The SDK's own exit handler waits up to 30 s for a collector."""
    thread = threading.Thread(target=provider.shutdown, name="trace-flush", daemon=True)
    thread.start()
    thread.join(_EXIT_TIMEOUT_SECONDS)
