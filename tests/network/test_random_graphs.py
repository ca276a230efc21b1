"""Every plan for a random graph is within 1e-5 of onnxruntime, without the help of a fall-back."""

import os

import numpy as np
import pytest

from shortlist.compiler.network.analysis.network import analyse
from shortlist.compiler.network.emit.assemble import assemble
from shortlist.compiler.network.kernel import region
from shortlist.compiler.network.passes import split_scopes
from shortlist.compiler.network.plan import plans
from shortlist.compiler.network.source.reading import read_source
from shortlist.compiler.network.verify import run
from shortlist.compiler.profiles.roles import Roles
from shortlist.inputs.tables import as_frame
from shortlist.runtime.network.engine import NetworkEngine
from tests.support.networks import Graph, assert_close, floats, whole

SIDE = 4


def step(g, rng, x, y):
    """From two tensors of [batch, 4, 4] to a third."""
    axis, cut = int(rng.integers(1, 3)), int(rng.integers(1, SIDE))
    square = [-1, SIDE, SIDE]
    choices = [
        lambda: getattr(g, rng.choice(["Add", "Sub", "Mul", "Max"]))(x, y),
        lambda: getattr(g, rng.choice(["Relu", "Tanh", "Neg", "Sigmoid"]))(x),
        lambda: getattr(g, rng.choice(["Add", "Mul"]))(
            x, g.weights(*[(4,), (4, 1), (1,)][cut - 1])
        ),
        lambda: g.Div(x, g.Add(g.Abs(g.ReduceMean(y, axes=[axis])), 1.0)),
        lambda: g.Mul(x, g.ReduceMean(y, axes=[1, 2])),
        lambda: g.Mul(g.Slice(x, [cut], [cut + 1], [axis]), y),
        lambda: g.Add(g.ReduceSum(x, [axis]), y),
        lambda: g.Concat(g.Slice(x, [0], [cut], [axis]), g.Slice(y, [cut], [9], [axis]), axis=axis),
        lambda: g.Gather(g.Concat(x, y, axis=axis), rng.integers(8, size=SIDE), axis=axis),
        lambda: g.Transpose(x, perm=[0, 2, 1]),
        lambda: g.Expand(g.Slice(x, [-1], [9], [axis]), [1, SIDE, SIDE]),
        lambda: g.MatMul(x, g.weights(SIDE, SIDE)),
        lambda: g.MatMul(g.weights(SIDE, SIDE), x),
        lambda: g.Tanh(g.MatMul(x, y)),
        lambda: g.Tanh(g.Einsum(x, y, equation="bji,bkj->bki")),
        lambda: g.Reshape(g.layer(g.Flatten(g.Concat(x, y, axis=axis)), 32, 16), square),
        lambda: g.Reshape(g.layer(g.Reshape(x, [-1, SIDE]), SIDE, SIDE), square),
        lambda: g.Softmax(x, axis=axis),
        lambda: g.Where(g.Less(g.constant(g.weights(SIDE)), 0.0), x, y),
        lambda: time_major(g, x),
        lambda: g.Sin(g.MatMul(x, g.weights(SIDE, SIDE))),
        lambda: g.Mul(g.CumSum(x, np.int64(axis)), g.Sigmoid(y)),
        lambda: g.Where(g.Xor(g.Less(x, 1e6), g.Less(y, -1e6)), x, y),
        lambda: g.LayerNormalization(x, g.weights(SIDE) + 1, g.weights(SIDE), epsilon=0.1),
        lambda: g.Reshape(
            g.layer(normalised(g, g.Flatten(g.Concat(x, y, axis=1))), 32, 16), square
        ),
        lambda: g.Sub(
            x, getattr(g, rng.choice(["ReduceMax", "ReduceMin", "ReduceL2"]))(y, axes=[axis])
        ),
        lambda: g.Tanh(g.Einsum(x, g.weights(SIDE, SIDE), y, equation="...ij,jk,...lk->...il")),
        lambda: g.Tanh(g.Einsum(x, y, equation="bij,bkl->bik")),
        lambda: g.Transpose(
            g.GatherND(g.Transpose(x, perm=[1, 2, 0]), rng.integers(SIDE, size=(SIDE, SIDE, 2))),
            perm=[2, 0, 1],
        ),
        lambda: pairs(g, rng, g.Concat(x, y, axis=1)),
        lambda: last_positions(g, g.Concat(x, y, axis=1), rng.integers(2)),
    ]
    return choices[rng.integers(len(choices))]()


def normalised(g, x):
    return g.LayerNormalization(x, g.weights(32) + 1, g.weights(32), epsilon=0.1)


def pairs(g, rng, fields):
    left, right = (g.Gather(fields, rng.integers(8, size=20), axis=1) for _ in range(2))
    return g.Reshape(g.Tanh(g.layer(g.Flatten(g.Mul(left, right)), 80, 16)), [-1, SIDE, SIDE])


def last_positions(g, x, causal):
    scores = g.MatMul(g.MatMul(x, g.weights(SIDE, SIDE) / 2), g.Transpose(x, perm=[0, 2, 1]))
    scores = g.Add(scores, np.triu(np.full((8, 8), -np.inf if causal else 0, np.float32), 1))
    return g.Slice(g.MatMul(g.Softmax(scores), x), [2], [2 + SIDE], [1])


def time_major(g, x):
    rows = g.Reshape(g.Transpose(x, perm=[1, 0, 2]), [-1, SIDE])
    rows = g.Softmax(g.layer(rows, SIDE, SIDE))
    return g.Transpose(g.Reshape(rows, [SIDE, -1, SIDE]), perm=[1, 0, 2])


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHORTLIST_TEST_GRAPHS", 16))))
def test_every_plan_is_right(seed, monkeypatch):
    monkeypatch.setattr(split_scopes, "LEAST_WORK", 1 if seed % 2 else 512)
    monkeypatch.setattr(region, "LEAST_WORK", 1 if seed % 3 else 2048)
    g, rng = Graph(batch=1 if seed % 4 == 0 else "batch"), np.random.default_rng(seed)
    names = ("user", "item", "context", "candidate")
    pool = [g.input(name, SIDE, SIDE) for name in names]
    for _ in range(12):
        pool.append(step(g, rng, *map(str, rng.choice(pool, 2))))
    source = g.model(y=g.layer(g.Flatten(g.Concat(*pool[-3:], pool[3], axis=1)), 64, 2))
    users, items = (as_frame({name: floats(9, SIDE, SIDE)}) for name in names[:2])
    network = analyse(read_source(source).model, Roles(users, items, ("context",)))
    assert network.rowwise, network.lifted.reasons
    rows = {name: rng.standard_normal((40, SIDE, SIDE), np.float32) for name in names}
    request = rows | {name: rows[name][[0] * 40] for name in ("user", "context")}
    for value in source.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    cases = [(feed, whole(source, feed)) for feed in (rows, request)]
    for plan in plans(network, rewrite_anyway=True):
        engine = NetworkEngine(assemble(network, plan, {}))
        for feed, expected in cases:
            assert_close(run(engine, feed), expected)
