"""Every kernel against the plain scorer, and against every other kernel bit for bit."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shortlist
from shortlist.compiler.profiles.roles import Roles
from shortlist.compiler.trees.compile import compile_forest
from shortlist.compiler.trees.lower import lower
from shortlist.compiler.trees.reference import reference_scores
from shortlist.compiler.trees.verify import hard_rows, kernel_scorer
from shortlist.inputs.request import as_request
from shortlist.runtime.bundle import write_bundle
from shortlist.runtime.kernels import jit
from shortlist.runtime.kernels.isa import ISAS, available
from shortlist.runtime.trees.kernel import Kernel
from tests.support.avx512 import PortableAvx512, spell_out_permutes
from tests.support.forests import RECIPES, random_forest

SIZES = [
    1,
    2,
    7,
    15,
    16,
    17,
    31,
    32,
    33,
    63,
    64,
    65,
    97,
    127,
    128,
    129,
    256,
    257,
    512,
    513,
    750,
    1030,
]
SLICED = {
    "reference": {"sliced oblivious"},
    "levels": {"sliced levels"},
    "categories": {"sliced oblivious"},
}
SLICED |= {recipe: {"sliced intervals"} for recipe in ("cursor", "walk", "float64", "pieces")}
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


def kernel_scores(kernel, tables, values, keys):
    return kernel_scorer(kernel, tables, values.shape[1])(values, keys)


@pytest.mark.parametrize("recipe", RECIPES)
def test_scores_are_right_and_the_same_bits_everywhere(recipe, monkeypatch):
    forest = random_forest(1, **RECIPES[recipe])
    tables, _ = lower(forest, forest.inputs)
    values, keys = hard_rows(forest, 1060)
    expected, sizes = reference_scores(forest, values, keys)
    first = kernel_scores(Kernel(tables, ISAS["generic"]), tables, values, keys)
    finite = np.isfinite(expected)
    assert tables.error_bound < 1e-6
    assert finite.mean() > 0.3
    assert (
        abs(first[finite] - expected[finite]) <= tables.error_bound + 1e-14 * sizes[finite]
    ).all()

    isas = [ISAS[name] for name in available()]
    if "avx512" not in available():
        spell_out_permutes(monkeypatch)
        isas.append(PortableAvx512())
    for isa in isas:
        kernel = Kernel(tables, isa)
        if recipe in ("levels", "cursor", "walk") and isa.name != "generic":
            assert recipe in kernel.names(100)
        if isa.name != "generic":
            assert SLICED.get(recipe, set()) <= kernel.sliced_names()
        scores = kernel_scorer(kernel, tables, values.shape[1])
        for start, size in enumerate(SIZES):
            rows = slice(start, start + size)
            found = scores(values[rows], keys[rows])
            np.testing.assert_array_equal(found, first[rows], f"{isa.name}, {size} rows")


def test_stored_and_shared_inputs_last_through_every_span(ranker, tmp_path):
    x = np.random.default_rng(0).normal(size=(1400, 6)).astype(np.float32)
    x[:, 2:4] = x[0, 2:4]
    items = {"item_id": np.arange(1400), "bm25": x[:, 0], "clicks": x[:, 1]}
    users = {"user_id": [7], "freshness": x[:1, 2]}
    model = shortlist.load(shortlist.compile(ranker.path, tmp_path / "b", items=items, users=users))
    assert model.engine.kernel.sliced_names()
    for rows in 200, 300, 600, 1400:
        sent = {"query_len": x[:rows, 4], "title_match": x[:rows, 5]}
        found = model.score(sent, ids=np.arange(rows), user=7, context={"length": float(x[0, 3])})
        np.testing.assert_allclose(found, ranker.model.predict(x[:rows]), atol=1e-6, rtol=0)


@on_x86
def test_avx512_code_generates_its_own_instructions(monkeypatch):
    listings = []

    def list_only(code, features):
        module, machine = jit.lower(code, "x86_64-unknown-linux-gnu", features)
        listings.append(machine.emit_assembly(module))
        return jit.Function(0, lambda *_: None, code.module.name, None)

    monkeypatch.setattr(jit, "_functions", {})
    monkeypatch.setattr(jit, "_compile", list_only)
    for recipe in "every depth", "float64", "categories":
        forest = random_forest(1, **RECIPES[recipe])
        tables, _ = lower(forest, forest.inputs)
        kernel_scores(Kernel(tables, ISAS["avx512"]), tables, *hard_rows(forest, 1))
    assert {"vpermb", "vpermt2d", "vpermd"} <= set(" ".join(listings).split())


@pytest.fixture(scope="module")
def scored_here(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    for recipe, options in RECIPES.items():
        forest, bundle = random_forest(2, **options), folder / recipe
        bundle.mkdir()
        write_bundle(compile_forest(forest, Roles()), bundle)
        values, keys = hard_rows(forest, 300)
        coded = [coding.input for coding in forest.codings]
        values[:, coded] = keys[:, coded]
        scores = shortlist.load(bundle).evaluate(as_request(values, raw=True)).values
        np.savez(folder / f"{recipe}.npz", values=values, scores=scores)
    return folder


def rescore(python, folder):
    script = Path(__file__).with_name("rescore.py")
    # The emulated CPU may lack the kernel that this variable forces on numpy.
    env = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}
    done = subprocess.run([*python, script, folder], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.skipif("SHORTLIST_ARM_PYTHON" not in os.environ, reason="see .ci/arm-python")
def test_an_arm_cpu_gives_the_same_bits(scored_here):
    assert rescore([os.environ["SHORTLIST_ARM_PYTHON"]], scored_here) == ["neon"] * len(RECIPES)


@on_x86
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_a_cpu_without_avx2_gives_the_same_bits(scored_here):
    python = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable]
    assert rescore(python, scored_here) == ["generic"] * len(RECIPES)


@pytest.mark.parametrize("name", ISAS)
def test_the_environment_chooses_a_kernel_that_the_cpu_has(name, ranker, monkeypatch):
    monkeypatch.setenv("SHORTLIST_ISA", name)
    if name in available():
        model = shortlist.load(ranker.path)
        assert model.engine.describe()["kernel"].startswith(name)
        np.testing.assert_allclose(model.score(ranker.x), ranker.scores, atol=1e-6, rtol=0)
    else:
        with pytest.raises(shortlist.ShortlistError, match="this CPU lacks"):
            shortlist.load(ranker.path)
