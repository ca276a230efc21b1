"""`explain` against each trainer's own SHAP values, shap and woodelf-explainer, on one thread."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import shortlist
from benchmarks.harness import check, pin, race, report
from benchmarks.trees_others import MODELS, trained
from benchmarks.trees_peers import Matrix, booster
from testkit.workloads import catboost_model, documents

CASES = {
    "reference, 10 documents": (catboost_model, 10),
    "reference": (catboost_model, 1000),
    **{name: (lambda name=name: trained(name), 1000) for name in MODELS},
}
# Both need numba, and so another llvmlite than Shortlist does.
_OWN_ENVIRONMENT = [
    *("uv", "run", "-q", "--isolated", "--no-project"),
    *("--with=shap", "--with=woodelf-explainer", "--with=lightgbm", "--with=xgboost-cpu", "python"),
]


def trainer(path: Path, x: Matrix) -> Callable[[], object]:
    if path.suffix == ".cbm":
        import catboost

        model = catboost.CatBoost().load_model(path)
        pool = catboost.Pool(x, feature_names=model.feature_names_)
        return lambda: model.get_feature_importance(pool, "ShapValues", thread_count=1)
    model = booster(path)
    if path.suffix == ".txt":
        return lambda: model.predict(x, pred_contrib=True, num_threads=1)
    import xgboost

    matrix = xgboost.DMatrix(x, nthread=1)
    return lambda: model.predict(matrix, pred_contribs=True)


def apart(python: list[str], peer: str, path: Path, x: Matrix, ours: Matrix) -> float:
    """The seconds of a peer that runs in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        rows, results = Path(folder, "rows.npy"), Path(folder, "results.npz")
        np.save(rows, x)
        script = Path(__file__).with_name("explanations_peers.py")
        subprocess.run([*python, script, peer, path, rows, results], check=True, stdout=sys.stderr)
        with np.load(results) as found:
            check(ours[:, :-1], found["values"], 1e-5)
            return float(found["seconds"])


def trial(name: str, peers: list[str], python: list[str], rounds: int) -> dict[str, object]:
    path, x = CASES[name][0](), documents(CASES[name][1])
    model, theirs, start = shortlist.load(path), trainer(path, x), time.perf_counter()
    ours, first = model.explain(x), time.perf_counter() - start
    rivals = {"Shortlist": lambda: model.explain(x), "trainer": lambda: check(ours, theirs(), 1e-5)}
    seconds = race(rivals, rounds)
    if path.suffix != ".cbm":
        seconds |= {peer: apart(python, peer, path, x, ours) for peer in peers}
    fastest = min(spent for rival, spent in seconds.items() if rival != "Shortlist")
    return {
        "case": name,
        "ratio": fastest / seconds["Shortlist"],
        "first call ms": first * 1000,
        **{f"{rival} ms": spent * 1000 for rival, spent in seconds.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--peers", nargs="*", default=["shap", "woodelf"])
    parser.add_argument("--python", help="an interpreter that has the peers installed")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    python = [options.python] if options.python else _OWN_ENVIRONMENT
    pin()
    report("explanations", [trial(c, options.peers, python, options.rounds) for c in options.cases])


if __name__ == "__main__":
    main()
