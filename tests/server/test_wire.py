"""Messages survive the round trip, and damaged ones are refused."""

from contextlib import suppress

import grpc
import numpy as np
import pyarrow as pa
import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from shortlist import errors
from shortlist.errors import InputError, TooLargeError
from shortlist.inputs.request import Call, as_request
from shortlist.results import Scores, rank
from shortlist.schema import Description, Input, Key, Schema
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire.descriptions import read_description, write_description
from shortlist.wire.reader import CallReader
from shortlist.wire.replies import read_ranking, read_scores, write_reply
from shortlist.wire.requests import read_call, write_call
from shortlist.wire.status import code_of, error_of

MOST = 10_000
COLUMNS = {
    "real": [0.5, np.nan, -np.inf],
    "count": np.array([1, 2, 2**63 + 1], np.uint64),
    "flag": [True, False, True],
    "text": pa.array(["cut", "é", None, ""])[1:],
    "gaps": pa.array([1, None, 2**60 + 1]),
    "vector": np.arange(12, dtype=np.int16).reshape(3, 2, 2),
    "other": [1.0, 2.0, 3.0],
}
RICH = Call(
    "m",
    as_request(COLUMNS, {"q": "x", "h": [1, 2]}, ["a", "b", "c"], 7, {"item_id": ["a"]}, True),
    "stable",
    0,
    "click",
)


def assert_same_frame(found, sent):
    assert (found.rows, found.names, found.width) == (sent.rows, sent.names, sent.width)
    for position in range(sent.width):
        ours, theirs = found.column(position), sent.column(position)
        if isinstance(theirs, np.ndarray):
            assert_array_equal(ours, theirs, strict=True)
        else:
            assert ours.equals(theirs)


def test_every_part_of_a_call_arrives():
    call = read_call(write_call(RICH), MOST)
    assert (call.model, call.version, call.top_k, call.output) == ("m", "stable", 0, "click")
    request = call.request
    assert (request.ids.to_pylist(), request.user, request.raw) == (["a", "b", "c"], 7, True)
    for part in "candidates", "context", "items":
        assert_same_frame(getattr(request, part), getattr(RICH.request, part))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u8", "?"])
@pytest.mark.parametrize("rows", [1, 5000])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_reader_never_repeats_an_earlier_call(dtype, rows, order):
    reader, rng = CallReader(MOST), np.random.default_rng(0)
    for model, top_k, user in [("a", 1, None), ("b", 1, None), ("b", 2, None), ("b", 2, 5)] * 2:
        matrix = np.asarray(rng.integers(2, size=(rows, 4)), dtype, order)
        sent = as_request(matrix, user=user, raw=top_k == 2)
        call = reader.read(write_call(Call(model, sent, top_k=top_k)))
        assert (call.model, call.top_k, call.packed) == (model, top_k, True)
        assert (call.request.user, call.request.raw) == (user, top_k == 2)
        assert_same_frame(call.request.candidates, sent.candidates)


def served_call(seed):
    """The same layout for any seed, with other values."""
    rng = np.random.default_rng(seed)
    columns = {"a": rng.random(3), "n": rng.integers(9, size=3), "v": rng.random((3, 2))}
    columns["flag"] = rng.random(3) < 0.5
    context = {"hour": int(rng.integers(24)), "x": rng.random()}
    ids, more = rng.integers(99, size=3), {"exclude": [seed], "request_id": f"r-{seed}"}
    return write_call(Call("m", as_request(columns, context, ids, seed, **more), top_k=2))


def outcome(read, data):
    try:
        call = read(data)
    except InputError:
        return None
    request = call.request
    frames = [
        (f.rows, f.names, f.ordered, [repr(f.column(at)) for at in range(f.width)])
        for f in (request.candidates, request.context)
    ]
    parts = request.ids, request.user, request.exclude, request.request_id, request.raw
    return call.model, call.top_k, call.packed, frames, repr(parts)


def test_a_planned_read_agrees_with_protobuf_whichever_byte_differs():
    reader, data = CallReader(MOST), served_call(9)
    for seed in range(4):
        sent = served_call(seed)
        found = outcome(reader.read, memoryview(sent))
        assert found == outcome(lambda data: read_call(data, MOST), sent) is not None
    for at in range(len(data)):
        for flip in 1, 8, 128:
            changed = data[:at] + bytes([data[at] ^ flip]) + data[at + 1 :]
            with suppress(InputError):
                assert outcome(reader.read, changed) == outcome(
                    lambda d: read_call(d, MOST), changed
                )


def test_a_row_of_countless_lists_is_refused_by_count():
    with pytest.raises(TooLargeError, match="columns of text, lists"):
        as_request([[[None]] * 100_000])
    assert as_request([[None, 1.5] * 10_000]).candidates.width == 20_000


def test_protobuf_itself_agrees_on_a_large_matrix_that_is_read_in_place():
    matrix = np.arange(20_000, dtype="f").reshape(-1, 4)
    data = write_call(Call("m", as_request(matrix)))
    assert pb.Request.FromString(data).packed_rows.matrix == matrix.tobytes()
    found = CallReader(MOST).read(data).request.candidates.matrix
    assert np.shares_memory(found, np.frombuffer(data, np.uint8))

    later = pb.Request(packed_rows=pb.Table(matrix=(-matrix).tobytes())).SerializeToString()
    reader = CallReader(MOST)
    for _ in range(2):
        assert_array_equal(reader.read(data + later).request.candidates.matrix, -matrix)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"packed_rows": pb.Table(matrix=bytes(7), rows=1)}, "whole number"),
        ({"packed_rows": pb.Table(matrix=bytes(12), rows=2)}, "do not make 2 rows"),
        ({"packed_rows": pb.Table(matrix=bytes(8), rows=1, names=["a"])}, "1 named columns"),
        ({"packed_rows": pb.Table(matrix=bytes(8), rows=1, type=pb.TEXT)}, "numeric Type"),
        ({"packed_rows": pb.Table(rows=1, columns=[pb.Column(position=4)])}, "position"),
        ({"packed_rows": pb.Table(rows=2, columns=[pb.Column(data=bytes(4))])}, "expected 2 rows"),
        ({"packed_ids": pb.Column(type=pb.TEXT, data=b"ab", lengths=bytes(4))}, "add up to 0"),
        ({"packed_ids": pb.Column(type=pb.TEXT, data=b"\xff", lengths=b"\1\0\0\0")}, "UTF-8"),
        ({"packed_ids": pb.Column(data=bytes(4))}, "integers or strings"),
        ({"packed_context": pb.Table(matrix=bytes(4), rows=1)}, "named columns"),
    ],
)
def test_a_packed_part_that_contradicts_itself(fields, words):
    with pytest.raises(InputError, match=words):
        read_call(pb.Request(**fields).SerializeToString(), MOST)


@pytest.mark.parametrize(
    "message",
    [
        pb.Request(packed_rows=pb.Table(rows=2**32 - 1)),
        pb.Request(packed_ids=pb.Column(type=pb.INT8, data=bytes(MOST + 1))),
        pb.Request(packed_rows=pb.Table(rows=1, type=pb.INT8, matrix=bytes(200_000))),
        ParseDict({"ids": [0] * (MOST + 1)}, pb.Request()),
        ParseDict({"rows": [[0] * 100_001]}, pb.Request()),
    ],
    ids=["rows", "packed ids", "columns", "plain ids", "plain columns"],
)
def test_limits(message):
    with pytest.raises(TooLargeError):
        read_call(message.SerializeToString(), MOST)


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), max_size=3), st.integers(0, 9))
def test_damage_gives_a_call_or_a_refusal(changes, cut):
    data = bytearray(write_call(RICH))
    for position, byte in changes:
        data[position % len(data)] = byte
    with suppress(InputError):
        assert isinstance(read_call(bytes(data[: len(data) - cut]), MOST), Call)


def test_the_plain_form():
    fields = {"rows": [{"a": 1.5, "b": "x"}, {"a": None, "b": "y"}], "ids": [7, 9], "user": "u"}
    call = read_call(ParseDict(fields, pb.Request()).SerializeToString(), MOST)
    assert not call.packed
    frame = call.request.candidates
    assert_array_equal(frame.column(frame.names.index("a")), [1.5, np.nan])
    assert frame.column(frame.names.index("b")).to_pylist() == ["x", "y"]
    assert (call.request.ids.tolist(), call.request.user) == ([7, 9], "u")


def test_replies():
    values = np.array([[1.0, 5], [np.nan, np.nan], [2, 4]])
    extras = {"outputs": ("a", "b"), "versions": {"m": "2"}, "flags": ("late",), "unknown": 1}
    scores = Scores(values, np.isnan(values[:, 0]), stages={"first": values[:, 0]}, **extras)
    assert_array_equal(read_scores(write_reply(Scores(values), packed=True)), values)
    with pytest.raises(InputError, match="flagged 'late'"):
        read_scores(write_reply(scores, packed=True))

    ids = np.array([7, 8, 9])
    ranking = read_ranking(write_reply(rank(scores, ids, None, "a"), packed=True), ids)
    assert (ranking.ids, ranking.scored.tolist()) == ([9, 7, 8], [True, True, False])
    assert {name: getattr(ranking, name) for name in extras} == extras
    assert_array_equal(ranking.stages["first"], values[:, 0])


@pytest.mark.parametrize(
    "kind", [InputError, TooLargeError, errors.OverloadedError, errors.ExpiredError]
)
def test_an_error_keeps_its_kind(kind):
    assert type(error_of(code_of(kind("why")), "why", "host:1")) is kind


def test_a_call_that_grpc_turned_away_can_be_sent_elsewhere():
    assert isinstance(error_of(grpc.StatusCode.CANCELLED, "", "host:1"), errors.UnavailableError)


def test_descriptions():
    inputs = (
        Input("h", "int64", (-1,), "user", span=(0, 9)),
        Input("c", "category", examples=("x",)),
    )
    schema = Schema(inputs, ("a", "b"), False, "missing", Key("u", "string"), Key("i", "integer"))
    description = Description("m", "3", schema, (2**63 + 1,), ("007",))
    assert read_description(write_description(description)) == description
