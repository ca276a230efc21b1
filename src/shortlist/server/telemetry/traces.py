"""OpenTelemetry spans, written once a request is over from the times that the core took."""

import time
from collections.abc import Iterable, Mapping
from contextvars import ContextVar

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from shortlist import __version__
from shortlist.inputs.request import Call
from shortlist.results import Scores
from shortlist.server.telemetry.meters import status_of

_headers: ContextVar[Mapping[str, str] | None] = ContextVar("headers", default=None)


class Tracer:
    def __init__(self, endpoint: str, sample: float) -> None:
        ours = Resource.create({"service.name": "shortlist", "service.version": __version__})
        resource = ours.merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(ParentBasedTraceIdRatio(sample), resource)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=2)))
        self._tracer = self._provider.get_tracer("shortlist")
        self._propagator = TraceContextTextMapPropagator()

    def follow(self, headers: Iterable[tuple[str, str]]) -> None:
        """Make this task's next call a part of the trace that the caller's headers name."""
        _headers.set({name.lower(): value for name, value in headers})

    def answered(
        self, call: Call, scores: Scores, arrived: float, start: float, end: float
    ) -> None:
        span = self._start(call, arrived, "ok")
        if span.is_recording():
            span.set_attribute("shortlist.versions", [*map("/".join, scores.versions.items())])
            span.set_attribute("shortlist.flags", scores.flags)
            parent = trace.set_span_in_context(span)
            for name, since, until in ("queue", arrived, start), ("compute", start, end):
                self._tracer.start_span(name, parent, start_time=_wall(since)).end(_wall(until))
        span.end()

    def refused(self, call: Call, arrived: float, error: BaseException) -> None:
        span = self._start(call, arrived, status_of(error))
        span.set_status(trace.StatusCode.ERROR, str(error))
        span.end()

    def close(self) -> None:
        self._provider.shutdown()

    def _start(self, call: Call, arrived: float, status: str) -> trace.Span:
        attributes: dict[str, str | int] = {
            "shortlist.model": call.model[:128],
            "shortlist.request_id": call.request.request_id or "",
            "shortlist.candidates": call.request.rows,
            "shortlist.status": status,
        }
        parent = self._propagator.extract(_headers.get() or {})
        return self._tracer.start_span(
            "shortlist.request", parent, trace.SpanKind.SERVER, attributes, None, _wall(arrived)
        )


def _wall(moment: float) -> int:
    return time.time_ns() - int((time.monotonic() - moment) * 1e9)
