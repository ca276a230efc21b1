"""`score` against CatBoost's own evaluator on a prebuilt Pool, one thread each."""

import argparse
import subprocess
import sys
import time

import catboost

import shortlist
from benchmarks.harness import check, pin, race, report
from testkit.workloads import catboost_model, documents

CASES = {
    "reference": (1000, {}),
    "1 document": (1, {}),
    "10 documents": (10, {}),
    "100 documents": (100, {}),
    "100,000 documents": (100_000, {}),
    "5,000 trees": (1000, {"trees": 5000}),
    "700 features": (1000, {"features": 700}),
    "depth 8": (1000, {"depth": 8}),
    "depth 10": (1000, {"depth": 10}),
}


def trial(name: str) -> dict[str, object]:
    rows, shape = CASES[name]
    path = catboost_model(**shape)
    ours, theirs = shortlist.load(path), catboost.CatBoost().load_model(path)
    x = documents(rows, shape.get("features", 136))
    pool = catboost.Pool(x, feature_names=theirs.feature_names_)
    check(ours.score(x), theirs.predict(pool))
    seconds = race(
        {"ours": lambda: ours.score(x), "theirs": lambda: theirs.predict(pool, thread_count=1)}
    )
    return {
        "case": name,
        "kernel": ours.engine.describe()["kernel"].split()[0],
        "Shortlist docs/s": rows / seconds["ours"],
        "CatBoost docs/s": rows / seconds["theirs"],
        "ratio": seconds["theirs"] / seconds["ours"],
    }


def cold_start() -> float:
    """Seconds for a new process to import Shortlist, compile the reference file and score a row."""
    script = "import sys, shortlist; shortlist.load(sys.argv[1]).score([[0.0] * 136])"
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", script, catboost_model()], check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    cases = parser.parse_args().cases
    for name in cases:
        catboost_model(**CASES[name][1])
    pin()
    report("trees_catboost", [trial(name) for name in cases])
    print(f"cold start: {min(cold_start() for _ in range(3)):.2f} s")


if __name__ == "__main__":
    main()
