from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from shortlist.inputs.request import Call, as_request
from shortlist.wire.requests import write_call
from testkit.servers import serve

TRACE = "0123456789abcdef0123456789abcdef"


def test_spans_join_the_callers_trace(bundles, ranker):
    pytest.importorskip("opentelemetry.exporter.otlp.proto.grpc")
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

    spans = []

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            spans.extend(s for r in request.resource_spans for p in r.scope_spans for s in p.spans)
            return trace_service_pb2.ExportTraceServiceResponse()

    collector = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), collector)
    url = f"http://127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}"
    collector.start()
    with (
        serve(bundles[1], "--otlp-endpoint", url, "--trace-sample", 0) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        score = channel.unary_unary("/shortlist.v1.Ranker/Score")
        traced = [("traceparent", f"00-{TRACE}-0123456789abcdef-01")]
        good, bad = (
            write_call(Call("", as_request(x, request_id="r-17")))
            for x in (ranker.x, ranker.x[:, :2])
        )
        score(good, metadata=traced)
        score(good)
        with pytest.raises(grpc.RpcError):
            score(bad, metadata=traced)
    collector.stop(None)

    assert [span.name for span in spans] == ["queue", "compute", *["shortlist.request"] * 2]
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    statuses = [a.value.string_value for s in spans for a in s.attributes if "status" in a.key]
    assert statuses == ["ok", "invalid"]
    ids = [a.value.string_value for s in spans for a in s.attributes if "request_id" in a.key]
    assert ids == ["r-17", "r-17"]
