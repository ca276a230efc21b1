"""Scores every model that `train.py` saved, and compares with its trainer: `check.py FOLDER`."""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

import shortlist

LEAST_TRAINED = 0.5
"""The share of the recipes that a release must have trained, or its installation is broken."""


def problem(model, case):
    rows = case["rows"]
    rows = pa.table(rows) if isinstance(rows, dict) else np.array(rows, np.float32)
    expected = np.array(case["expected"])
    try:
        found = shortlist.load(model).score(rows)
    except shortlist.ShortlistError as error:
        return str(error)
    if found.size != expected.size:
        return f"{model}: expected the shape {expected.shape}, found {found.shape}"
    error = np.abs(found.ravel() - expected.ravel()) / np.maximum(1, np.abs(expected.ravel()))
    tolerance = 2e-5 if model.parts[-3].startswith("xgboost") else 1e-6
    return None if (error <= tolerance).all() else f"{model}: off by {error.max():.2g}"


def main(folder):
    failed = False
    for release in sorted(Path(folder).iterdir()):
        cases, recipes = sorted(release.glob("*/case.json")), len(list(release.iterdir()))
        problems = [
            problem(model, json.loads(case.read_text()))
            for case in cases
            for model in case.parent.glob("model.*")
        ]
        wrong = list(filter(None, problems))
        counts = f"{len(cases)} of {recipes} recipes, {len(problems)} files, {len(wrong)} wrong"
        print(f"{release.name}: {counts}", *wrong, sep="\n  ")
        failed |= bool(wrong) or len(cases) < LEAST_TRAINED * recipes
    sys.exit(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
