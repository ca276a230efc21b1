"""The network kernel against onnxruntime, on every instruction set that this CPU has."""

from dataclasses import replace

import numpy as np
import pytest

import shortlist
from shortlist.compiler.network.verify import as_batch
from shortlist.errors import ModelError
from shortlist.runtime.bundle import parse
from shortlist.runtime.kernels.isa import available
from shortlist.runtime.network.kernel import runner
from shortlist.runtime.network.kernel.program import CONSTANTS_ARRAY, INDICES_ARRAY
from shortlist.runtime.network.kernel.target import host_target
from shortlist.runtime.network.kernel.validation import validate
from shortlist.runtime.network.settings import NetworkSettings
from tests.support.networks import ById, Graph, assert_close, floats, whole

UNARY = """
Abs Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Log Mish Neg Reciprocal Relu Selu Sigmoid
Softplus Softsign Sqrt Tanh
"""
BINARY = "Greater GreaterOrEqual Less LessOrEqual Equal"


def in_kernel(model):
    """A batch size that is fixed at 1 is always rewritten."""
    loaded = shortlist.load(model)
    facts = loaded.engine.describe()
    assert "Kernel" in facts
    assert not any(title.startswith("Rejected") for title in facts)
    return loaded


@pytest.mark.parametrize("isa", available())
def test_functions_match_onnxruntime_over_their_whole_range(monkeypatch, isa):
    monkeypatch.setenv("SHORTLIST_ISA", isa)

    def graph(batch):
        g = Graph(batch, opset=20)
        x = g.input("x", 1)
        parts = [getattr(g, name)(x) for name in UNARY.split()]
        parts += [g.Cast(getattr(g, name)(x, 1.0), to=1) for name in BINARY.split()]
        parts += [g.Gelu(x, approximate="tanh"), g.Where(g.IsNaN(x), 7.0, x), g.Clip(x, -1.0, 2.0)]
        return g.model(y=g.Concat(*parts, axis=1))

    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 400), np.linspace(0, 12, 601), [88.5, 1e-40]])
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32)[:, None]
    batch = in_kernel(graph(1)).engine.run(as_batch({"x": x}))
    np.testing.assert_allclose(batch, whole(graph("batch"), {"x": x}), rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("isa", available())
def test_a_score_is_the_same_bits_wherever_its_row_is(monkeypatch, isa):
    monkeypatch.setenv("SHORTLIST_ISA", isa)

    def graph(batch):
        g = Graph(batch)
        x = g.input("x", 300)
        for inputs, outputs in [(300, 61), (61, 40), (40, 13)]:
            x = g.Relu(g.layer(x, inputs, outputs))
        return g.model(y=g.layer(x, 13, 2))

    model, x = in_kernel(graph(1)), floats(70, 300)
    together = model.score(x)
    assert_close(together, whole(graph("batch"), {"x": x}))
    for count in (1, 3, 4, 8, 9, 16, 17, 32, 33):
        assert np.array_equal(model.score(x[-count:]), together[-count:])


@pytest.mark.parametrize("isa", available())
def test_int8_gives_the_same_sums_without_the_dot_product_instructions(tmp_path, monkeypatch, isa):
    g, x = Graph(), floats(200, 70)
    source = g.model(y=g.head(g.input("x", 70), 70, 64))
    bundle = shortlist.compile(source, tmp_path / "b", int8=True, sample={"x": x})
    expected = shortlist.load(bundle).score(x)
    monkeypatch.setenv("SHORTLIST_ISA", isa)
    plain = tuple(name for name in host_target().features if "vnni" not in name)
    monkeypatch.setattr(runner, "host_target", lambda: replace(host_target(), features=plain))
    assert_close(shortlist.load(bundle).score(x), expected)


def test_a_program_that_reaches_outside_its_data_is_refused(tmp_path):
    g = Graph()
    x = g.Concat(g.input("u", 40), g.input("i", 120), g.input("c", 4), axis=1)
    net = ById(g.model(y=g.head(x, 164)), tmp_path, {"u": floats(9, 40)}, {"i": floats(9, 120)})
    bundle = net.model.bundle
    kernel = parse(NetworkSettings, bundle.settings, "").online.kernels[0]
    indices, constants = (bundle.arrays[name].values for name in (INDICES_ARRAY, CONSTANTS_ARRAY))
    validate(kernel.floats, kernel.sources, indices, constants)
    changed = [
        replace(step, **{field: 10**7})
        for step in kernel.floats.steps
        for field in ("out", "index", "column", "width", "size", "inner", "tiles", "rows", "buffer")
        if hasattr(step, field)
    ]
    assert {step.kind for step in changed} == {"load", "map", "float", "store"}
    for step in changed:
        with pytest.raises(ModelError, match="outside its data"):
            validate(replace(kernel.floats, steps=(step,)), kernel.sources, indices, constants)
    for wrong in (indices + 10**6, indices - 10**6):
        with pytest.raises(ModelError, match="outside its data"):
            validate(kernel.floats, kernel.sources, wrong, constants)
