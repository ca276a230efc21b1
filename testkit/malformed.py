"""Seeded bad requests for every face of a server that serves a six-column model `ranker`.

Most are wrong by construction. The rest are good requests with a random change, which may
happen to leave them good.
"""

import copy
import gzip
import json
import random
import socket
from dataclasses import dataclass, field
from http.client import HTTPResponse

import grpc
import numpy as np

from shortlist.inputs.request import Call, as_request
from shortlist.server.inference.messages import SERVICE, message
from shortlist.wire import RANKER
from shortlist.wire.requests import write_call

WIDTH = 6
NAMES = ["bm25", "clicks", "freshness", "length", "query_len", "title_match"]
INFER = "/v2/models/ranker/infer"
MODEL_INFER = f"/{SERVICE}/ModelInfer"
CLIENT_ERRORS = {400, 403, 404, 405, 413, 417, "INVALID_ARGUMENT", "NOT_FOUND", "OUT_OF_RANGE"}
BAD_NAMES = ["nobody", "../ranker", "ranker/../x", "é" * 3000, 'a"\n{b}', "\0", "%s%n"]
BAD_SHAPES = [[], [3], [3, 5], [-1, 6], [2, 3, 3], [2**40, 6], [2**31, 0], [0, 2**62], [1] * 40]
ODD_VALUES = [
    *(None, True, -1, 0, 2**63, 10**30, 1.5, float("nan"), float("inf"), "", "x" * 5000, "\0"),
    *([], {}, [[]], [None], [{}], [[[1]]], [1, "a"], ["a", None], [1, [2]], [2**64, -1]),
    *({"a": {"b": []}}, {"": []}, [{"bm25": {}}], [[1, 2], [3]], [True, 1.5], [10**400]),
]


@dataclass(frozen=True)
class Case:
    face: str
    path: str
    """Empty if `body` is the whole HTTP request."""
    body: bytes
    headers: dict = field(default_factory=dict)
    surely_bad: bool = True


def cases(count, seed=0, *, only_bad=False):
    rng = random.Random(seed)
    makers = [_native, _inference_grpc, _inference_http, _plain, _transport, _events]
    makers += [] if only_bad else [_changed_json, _changed_json, _changed_bytes]
    return [makers[at % len(makers)](rng) for at in range(count)]


def faults(server, cases):
    """Each case that was not answered as it should be, with the answer."""
    found = []
    with grpc.insecure_channel(server.address) as channel:
        for case in cases:
            if case.face.startswith("grpc"):
                status, reason = _send_grpc(channel, case)
            else:
                status, reason = _send_http(server.http_address, case)
            accepted = status in (200, "OK") and not case.surely_bad
            clear = status in CLIENT_ERRORS and len(reason) > 10 and "Traceback" not in reason
            if not (accepted or clear):
                found.append(f"{case.face} {case.path} {case.body[:300]}: {status} {reason[:200]}")
    return found


def _send_grpc(channel, case):
    try:
        channel.unary_unary(case.path)(case.body, timeout=120)
    except grpc.RpcError as error:
        return error.code().name, error.details()
    return "OK", ""


def _send_http(address, case):
    headers = {"Host": address, "Content-Length": len(case.body), **case.headers}
    lines = [f"POST {case.path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
    host, port = address.rsplit(":", 1)
    with socket.create_connection((host, int(port)), 120) as connection:
        connection.sendall("\r\n".join(lines).encode() + case.body if case.path else case.body)
        response = HTTPResponse(connection)
        response.begin()
        body = response.read()
    if response.status == 200 or not case.path:
        return response.status, body.decode(errors="replace")
    return response.status, json.loads(body)["error"]


def _call(model="ranker", rows=3, width=WIDTH, **arguments):
    return write_call(Call(model, as_request(np.ones((rows, width), np.float32), **arguments)))


def _native(rng):
    body = rng.choice(
        [
            lambda: _call(rng.choice(BAD_NAMES)),
            lambda: _call(width=rng.choice([1, 5, 7, 300])),
            lambda: _call(context={rng.choice(BAD_NAMES): 1.0}),
            lambda: _call(rows=rng.choice([3, 2000]))[: -rng.randint(1, 7)],
            lambda: b"\x07" + rng.randbytes(rng.randint(0, 200)),
        ]
    )()
    return Case("grpc", f"/{RANKER}/{rng.choice(['Score', 'Rank'])}", body)


def _infer_message(rows=3):
    request = message("ModelInferRequest")(model_name="ranker")
    request.inputs.add(name="input", datatype="FP32", shape=[rows, WIDTH])
    request.raw_input_contents.append(bytes(rows * WIDTH * 4))
    return request


def _inference_grpc(rng):
    request = _infer_message(rng.choice([3, 2000]))
    tensor, raw = request.inputs[0], request.raw_input_contents
    match rng.randrange(10):
        case 0:
            setattr(request, rng.choice(["model_name", "model_version"]), rng.choice(BAD_NAMES))
        case 1:
            tensor.shape[:] = rng.choice(BAD_SHAPES)
        case 2:
            tensor.datatype = rng.choice(["", "fp32", "BF16", "FP64", "BYTES", "INT8"])
        case 3:
            raw[0] = raw[0][: rng.randrange(len(raw[0]))]
        case 4:
            raw.append(b"more")
        case 5:
            del raw[:]
            tensor.contents.fp32_contents.extend([0.0] * rng.randrange(18))
        case 6:
            request.parameters[rng.choice(["top_k", "output", "raw"])].int64_param = -5
        case 7:
            request.outputs.add(name=rng.choice(BAD_NAMES))
        case 8:
            request.inputs.add(name="ids", datatype="BYTES", shape=[tensor.shape[0]])
            raw.append(rng.randbytes(rng.randrange(12)))
        case _:
            cut = request.SerializeToString()[: -rng.randint(1, 70)]
            return Case("grpc inference", MODEL_INFER, cut)
    return Case("grpc inference", MODEL_INFER, request.SerializeToString())


def _infer_json():
    tensor = {"name": "input", "datatype": "FP32", "shape": [3, WIDTH], "data": [0.5] * 3 * WIDTH}
    ids = {"name": "ids", "datatype": "INT64", "shape": [3], "data": [7, 8, 9]}
    parameters = {"top_k": 2, "raw": False, "user": 4}
    return {"inputs": [tensor, ids], "outputs": [{"name": "score"}], "parameters": parameters}


def _inference_http(rng):
    body, headers, tail = _infer_json(), {}, b""
    tensor = body["inputs"][0]
    match rng.randrange(7):
        case 0:
            tensor["shape"] = rng.choice([*BAD_SHAPES, "3x6", [3.0, 6], [True, 18]])
        case 1:
            tensor["data"][rng.randrange(18)] = rng.choice(["1", [], {}, True])
        case 2:
            del tensor[rng.choice(list(tensor))]
        case 3:
            body["inputs"] = rng.choice(ODD_VALUES)
        case 4:
            headers["Inference-Header-Content-Length"] = rng.choice(["-1", "x", 5, "9" * 50, ""])
        case 5:
            tensor["parameters"] = {"binary_data_size": rng.choice([-1, 0, 71, 73, 2**62, "72"])}
            headers["Inference-Header-Content-Length"], tail = len(json.dumps(body)), bytes(72)
        case _:
            body["inputs"][1]["data"][0] = rng.choice([1.5, None, 2**63, "7"])
    return Case("http inference", INFER, json.dumps(body).encode() + tail, headers)


def _plain_json(rng):
    rows = rng.choice(
        [
            [[0.5] * WIDTH for _ in range(3)],
            [dict.fromkeys(NAMES, 0.5) for _ in range(3)],
            {name: [0.5, 1, 2] for name in NAMES},
        ]
    )
    return {"model": "ranker", "rows": rows, "ids": [7, 8, 9], "top_k": 2}


def _plain(rng):
    body = _plain_json(rng)
    key, value = rng.choice(
        [
            (rng.choice(["model", "version", "output"]), rng.choice([*BAD_NAMES, [], 1.5])),
            ("rows", rng.choice([[[1] * 5], [["a"] * WIDTH] * 3, [1, 2, 3], "rows", {"bm25": 1}])),
            ("ids", rng.choice([[1], [1.5, 2, 3], [None] * 3, [[1]] * 3, "abc", [{}] * 3])),
            ("top_k", rng.choice([-1, 1.5, "2", True, 10**30])),
            ("context", rng.choice([[], {"nobody": 1}, "x"])),
            ("user", rng.choice([1.5, [], {}, True])),
            (rng.choice(BAD_NAMES), 1),
        ]
    )
    return Case("http", "/v1/rank", json.dumps({**body, key: value}).encode())


def _transport(rng):
    path, good = rng.choice([("/v1/rank", _plain_json(rng)), (INFER, _infer_json())])
    text = json.dumps(good).encode()
    packed, zipped = gzip.compress(text), {"Content-Encoding": "gzip"}
    return rng.choice(
        [
            Case("http", path, text[: rng.randrange(len(text))]),
            Case("http", path, b"\xff" + rng.randbytes(50)),
            Case("http", path, b'{"rows":' + rng.choice([b"[", b'{"a":']) * 5000),
            Case("http", path, b'{"model": "\\ud800"}'),
            Case("http", path, packed[: rng.randrange(len(packed))], zipped),
            Case("http", path, text, {"Content-Encoding": rng.choice(["gzip", "br", "x"])}),
            Case("http", path, b"", {"Content-Length": 10**12}),
            Case("http", path, text, {"Origin": "https://example.com"}),
            Case("http", rng.choice(["/", "/v2", "/v2/models/%2e%2e%2f%ff/infer"]), text),
            Case("http", "", b"POST /v1/rank HTTP/1.1\r\nContent-Length: -1\r\n\r\n"),
            Case("http", "", b"GET /" + b"a" * 20_000 + b" HTTP/1.1\r\n\r\n"),
            Case("http", "", b"\x01" + rng.randbytes(40) + b"\r\n\r\n"),
        ]
    )


def _events(rng):
    method, path = rng.choice([("Record", "/v1/events"), ("Read", "/v1/features")])
    if rng.random() < 0.5:
        garbage = b"\x07" + rng.randbytes(rng.randrange(100))
        return Case("grpc features", f"/shortlist.v1.Features/{method}", garbage)
    body = {"events": [rng.choice(ODD_VALUES)]} if method == "Record" else {"user": [1.5]}
    return Case("http features", path, json.dumps(body).encode())


def _changed_json(rng):
    by_id = {"model": "feed", "ids": [10, 20], "user": "u1", "context": {"bm25": 1.0}}
    by_id["rows"] = {"title_match": [0.5, 1]}
    by_id["items"] = [{"item_id": 20, "clicks": 1, "freshness": 2, "length": 3}]
    cascade = {**_plain_json(rng), "model": "cascade", "stages": True}
    path, body = rng.choice(
        [(INFER, _infer_json()), *(("/v1/rank", b) for b in (_plain_json(rng), by_id, cascade))]
    )
    parent = body
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not isinstance(parent[key], dict | list) or rng.random() < 0.3:
            break
        parent = parent[key]
    parent[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    return Case("http changed", path, json.dumps(body).encode(), surely_bad=False)


def _changed_bytes(rng):
    native = _call(width=5, context={"query_len": 3}, ids=["a", "b", "c"], user=4)
    path, good = rng.choice(
        [(f"/{RANKER}/Rank", native), (MODEL_INFER, _infer_message().SerializeToString())]
    )
    body = bytearray(good)
    for _ in range(rng.randint(1, 3)):
        body[rng.randrange(len(body))] = rng.randrange(256)
    return Case("grpc changed", path, bytes(body), surely_bad=False)
