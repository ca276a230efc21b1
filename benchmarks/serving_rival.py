"""The least that serves CatBoost over gRPC: one bytes field in, one out, one thread.

CatBoost takes a column-major matrix without copying it, so callers may send either layout.
"""

import sys

import catboost
import grpc
import numpy as np
import uvloop
from google.protobuf.wrappers_pb2 import BytesValue


async def serve(path: str) -> None:
    model = catboost.CatBoost().load_model(path)
    width = len(model.feature_names_)

    def method(order: str) -> grpc.RpcMethodHandler:
        async def score(request: BytesValue, _: object) -> BytesValue:
            x = np.frombuffer(request.value, np.float32).reshape((-1, width), order=order)
            scores = model.predict(catboost.Pool(x, thread_count=1), thread_count=1)
            return BytesValue(value=scores.tobytes())

        return grpc.unary_unary_rpc_method_handler(
            score, BytesValue.FromString, BytesValue.SerializeToString
        )

    server = grpc.aio.server()
    server.add_registered_method_handlers("Rival", {"C": method("C"), "F": method("F")})
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1]))
