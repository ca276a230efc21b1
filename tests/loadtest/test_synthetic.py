import numpy as np

from shortlist.inputs.binding import bind, column_at
from shortlist.inputs.casts import as_tensor
from shortlist.inputs.request import Call
from shortlist.inputs.synthetic import synthetic_request
from shortlist.schema import Description, Input, Key, Schema
from shortlist.wire.requests import read_call, write_call

FEED = Schema(
    (
        Input("age", scope="user"),
        Input("content", shape=(4,), scope="item"),
        Input("history", "int64", (-1,), "context", span=(0, 99)),
        Input("genre", "category", examples=("jazz", "folk")),
        Input("slot", "int32", span=(3, 5)),
        Input("seen", "bool"),
    ),
    user_key=Key("user_id", "string"),
    item_key=Key("item_id", "integer"),
)


def sent(description, candidates):
    call = Call("m", synthetic_request(description, candidates))
    return read_call(write_call(call), candidates).request


def test_numbers_make_a_bare_matrix_inside_their_spans():
    inputs = Input("a", span=(10, 20)), Input("b", "float64", span=(-np.inf, 0)), Input("c")
    frame = sent(Description("m", "1", Schema(inputs)), 200).candidates
    assert (frame.names, frame.matrix.dtype, frame.matrix.shape) == (None, np.float32, (200, 3))
    assert 10 <= frame.matrix[:, 0].min() < 11 and 19 < frame.matrix[:, 0].max() <= 20
    assert np.isfinite(frame.matrix).all() and (frame.matrix[:, 1] <= 0).all()


def test_the_seed_decides_the_request():
    description = Description("m", "1", FEED, (1, 2, 3), ("ann", "bo"))
    first, again, other = (
        write_call(Call("m", synthetic_request(description, 9, seed))) for seed in (1, 1, 2)
    )
    assert first == again != other


def test_profiles_are_asked_for_by_id():
    request = sent(Description("m", "1", FEED, tuple(range(50)), ("ann",)), 50)
    assert sorted(request.ids.tolist()) == list(range(50)) and request.user == "ann"
    binding = bind(FEED, request.layout)
    assert binding.stored == {"user", "item"} and list(binding.context) == ["history"]


def test_without_sample_ids_every_input_is_made_up():
    request = sent(Description("m", "1", FEED), 100)
    binding = bind(FEED, request.layout)
    columns = {
        spec.name: column_at(request.candidates, binding.candidates[spec.name], spec)
        for spec in FEED.scoped("item", "candidate")
    }
    assert list(binding.context) == ["age", "history"]
    assert as_tensor(columns["content"], FEED.inputs[1]).shape == (100, 4)
    assert set(columns["genre"].tolist()) == {"jazz", "folk"}
    assert set(columns["slot"].tolist()) == {3, 4, 5}
    assert columns["seen"].dtype == bool
