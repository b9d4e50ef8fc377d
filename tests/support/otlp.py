"""An OTLP/HTTP receiver on loopback."""

from typing import NamedTuple

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.loopback import LoopbackServer


class ReceivedSpan(NamedTuple):
    name: str
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    attributes: dict
    resource: dict


def decode_attributes(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


class OtlpReceiver(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.spans, self.payload, self.headers = [], b"", {}
        self.blocked_response = None
        self.environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url}

    async def handle(self, request):
        assert request.path == "/v1/traces"
        body = await request.read()
        if self.blocked_response:
            await self.blocked_response.wait()
        self.payload += body
        self.headers = request.headers
        self.spans += [
            ReceivedSpan(
                span.name,
                span.trace_id,
                span.span_id,
                span.parent_span_id,
                decode_attributes(span.attributes),
                decode_attributes(resource_spans.resource.attributes),
            )
            for resource_spans in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope_spans in resource_spans.scope_spans
            for span in scope_spans.spans
        ]
        return web.Response(content_type="application/x-protobuf")

    def list_paths(self):
        """Return the path of each span from its root, such as `invoke_workflow support > route`, in sorted order."""
        spans_by_id = {span.span_id: span for span in self.spans}

        def build_path(span):
            return f"{build_path(spans_by_id[span.parent_id])} > {span.name}" if span.parent_id else span.name

        return sorted(map(build_path, self.spans))
