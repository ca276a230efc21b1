"""Every plan for a random graph gives the source's scores, without the help of a fall-back."""

import os

import numpy as np
import pytest

from shortlist.compiler.network.analysis.network import analyse
from shortlist.compiler.network.emit.assemble import assemble
from shortlist.compiler.network.plan import plans
from shortlist.compiler.network.source.reading import read_source
from shortlist.compiler.network.verify import Reference
from shortlist.compiler.profiles.roles import Roles
from shortlist.inputs.tables import as_frame
from tests.support.networks import Graph, floats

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
    ]
    return choices[rng.integers(len(choices))]()


def time_major(g, x):
    rows = g.Reshape(g.Transpose(x, perm=[1, 0, 2]), [-1, SIDE])
    rows = g.Softmax(g.layer(rows, SIDE, SIDE))
    return g.Transpose(g.Reshape(rows, [SIDE, -1, SIDE]), perm=[1, 0, 2])


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHORTLIST_TEST_GRAPHS", 40))))
def test_every_plan_is_right(seed):
    g, rng = Graph(batch=1 if seed % 4 == 0 else "batch"), np.random.default_rng(seed)
    pool = [g.input(name, SIDE, SIDE) for name in ("user", "item", "context", "candidate")]
    for _ in range(12):
        pool.append(step(g, rng, *map(str, rng.choice(pool, 2))))
    x = g.Flatten(g.Concat(*pool[-3:], pool[3], axis=1))
    users, items = (as_frame({name: floats(9, SIDE, SIDE)}) for name in ("user", "item"))
    model = read_source(g.model(y=g.layer(x, 64, 2))).model
    network = analyse(model, Roles(users, items, ("context",)))
    assert network.rowwise, network.lifted.reasons
    reference = Reference(model, network)
    for plan in plans(network, rewrite_anyway=True):
        assert reference.error(assemble(network, plan, {})) < 1e-4, plan.title
