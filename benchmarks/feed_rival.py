"""The least that serves a whole ONNX ranker over gRPC, with its profiles in Valkey.

A request is raw 64-bit integers: the user, the context that callers send, then the items. One MGET
fetches a packed record for each. The user's record holds the live features too, ready-made, so
this server does none of the work of keeping or computing them.
"""

import sys
from collections.abc import Mapping
from pathlib import Path

import grpc
import numpy as np
import onnxruntime
import uvloop
import valkey

SENT = ("tab", "hour")
GRAPHS = ("tiled", "broadcast")
"""The first takes every input for every candidate. The second takes the user's only once."""


def packed(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    fields = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    records = np.empty(len(next(iter(columns.values()))), fields)
    for name, column in columns.items():
        records[name] = column
    return records


def store(client: valkey.Valkey, folder: Path, users: np.ndarray, items: np.ndarray) -> None:
    for scope, prefix, records in ("user", b"u", users), ("item", b"", items):
        np.save(folder / f"{scope}.npy", records[:0])
        client.mset({prefix + row[f"{scope}_id"].tobytes(): row.tobytes() for row in records})


async def serve(folder: Path, url: str) -> None:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    user_type, item_type = (np.load(folder / f"{scope}.npy").dtype for scope in ("user", "item"))
    # Valkey shares this core, so waiting for it wastes nothing, and the blocking client is the
    # one that both writes commands and reads replies in C.
    client = valkey.Valkey.from_url(url)

    def method(graph: str) -> grpc.RpcMethodHandler:
        session = onnxruntime.InferenceSession(folder / f"{graph}.onnx", options)

        async def score(request: bytes, _: object) -> bytes:
            ids = np.frombuffer(request, "V8", offset=8 + 8 * len(SENT)).tolist()
            user, *items = client.mget([b"u" + request[:8], *ids])
            user, items = np.frombuffer(user, user_type), np.frombuffer(b"".join(items), item_type)
            sent = np.frombuffer(request, np.int64, len(SENT), 8)[:, None]
            feed = {name: user[name] for name in user_type.names}
            feed.update(zip(SENT, sent, strict=True))
            if graph == "tiled":
                feed = {name: value.repeat(len(ids), 0) for name, value in feed.items()}
            feed |= {name: np.ascontiguousarray(items[name]) for name in item_type.names}
            return np.column_stack(session.run(None, feed)).tobytes()

        return grpc.unary_unary_rpc_method_handler(score)

    server = grpc.aio.server()
    server.add_registered_method_handlers("Rival", {graph: method(graph) for graph in GRAPHS})
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(Path(sys.argv[1]), sys.argv[2]))
