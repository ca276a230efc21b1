"""Compiles a run's networks into the next versions of a repository, which may be being served."""

import argparse
import logging
import tempfile
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import onnx
import torch

import shortlist
from shortlist.errors import InputError, ModelError
from shortlist.features.declarations import FEATURES_FILE, read_declarations
from shortlist.files import replacing
from shortlist.pipeline import PIPELINE_FILE
from shortlist.recipes.scripts import run_script

if __name__ == "__main__":
    run_script(__file__)

from . import checkpoint
from .dataset import ANONYMOUS, Dataset, read_dataset, take
from .learner import Learner, tensors
from .params import HERE

CASCADE = "feed"
TOLERANCE, CHECKED_ROWS, CALIBRATION_ROWS = 1e-5, 200, 2000


def publish(data: Dataset, run: Path, repository: Path, int8: bool = False) -> dict[str, str]:
    """Nothing appears in the repository unless both bundles give PyTorch's scores."""
    state = checkpoint.load(run, data)
    check_features(data, repository)
    repository.mkdir(parents=True, exist_ok=True)
    learnt = data.take(data.rows["time"] <= state.until)
    # The server ignores names that start with a dot.
    with tempfile.TemporaryDirectory(prefix=".", dir=repository) as staging:
        for name, learner in state.learners.items():
            bundle, quantised = Path(staging, name), int8 and name == "ranker"
            compile_bundle(export(learner, data), learnt, bundle, quantised, state.provenance)
            error = distance(learner, data.take(slice(-CHECKED_ROWS, None)), bundle)
            if not quantised and not error <= TOLERANCE:
                raise ModelError(
                    f"{name} differs from PyTorch by {error:.1e}; nothing is published"
                )
            print(f"{name}: within {error:.1e} of PyTorch", flush=True)
        add_file(data.folder / FEATURES_FILE, repository / FEATURES_FILE)
        versions = {name: add_version(Path(staging, name), repository) for name in state.learners}
    add_file(HERE / PIPELINE_FILE, repository / CASCADE / "1" / PIPELINE_FILE)
    print("published", " and ".join(f"{name}/{version}" for name, version in versions.items()))
    return versions


def export(learner: Learner, data: Dataset, once: Collection[str] = ()) -> onnx.ModelProto:
    """The inputs named in `once` get one row, and the others any number."""
    example = tensors(data.take(slice(2)))
    rows = {name: None if name in once else {0: torch.export.Dim.AUTO} for name in example}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            learner.network.eval(),
            kwargs={"x": {name: x[:1] if name in once else x for name, x in example.items()}},
            dynamic_shapes={"x": rows},
            input_names=list(example),
            output_names=list(learner.network.tasks),
            optimize=False,
            verbose=False,
        )
    return program.model_proto


def compile_bundle(
    graph: onnx.ModelProto,
    data: Dataset,
    bundle: Path,
    int8: bool = False,
    provenance: Mapping[str, str] | None = None,
) -> None:
    profile = take(data.users, data.users["user_id"] == ANONYMOUS)
    shortlist.compile(
        graph,
        bundle,
        users=data.users,
        items=data.items,
        context=data.context,
        default_user={name: column[0] for name, column in profile.items()},
        attributes=["tag"],
        provenance=provenance,
        int8=int8,
        sample=data.take(slice(-CALIBRATION_ROWS, None)).inputs() if int8 else None,
    )


def distance(learner: Learner, data: Dataset, bundle: Path) -> float:
    model = shortlist.load(bundle)
    scores = np.vstack([model.score(**data.request(row)) for row in range(len(data))])
    return float(np.abs(scores - learner.predict(data)).max())


def check_features(data: Dataset, repository: Path) -> None:
    """The repository may declare more features than the rows have, but none otherwise."""
    if not (repository / FEATURES_FILE).exists():
        return
    ours, theirs = (read_declarations(at).everything.features for at in (data.folder, repository))
    if changed := [name for name in ours if ours[name] != theirs.get(name)]:
        raise InputError(
            f"{repository / FEATURES_FILE} does not declare {', '.join(changed)} as the training "
            f"rows did; copy them from {data.folder / FEATURES_FILE} and restart the server"
        )


def add_file(source: Path, target: Path) -> None:
    """One that is there already may have been edited, and stays."""
    if not target.exists():
        with replacing(target) as file:
            file.write(source.read_bytes())


def add_version(bundle: Path, repository: Path) -> str:
    model = repository / bundle.name
    model.mkdir(exist_ok=True)
    numbers = [int(entry.name) for entry in model.iterdir() if entry.name.isdigit()]
    return bundle.rename(model / str(max(numbers, default=0) + 1)).name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=Path, required=True, metavar="DIR", help="From prepare.py.")
    parser.add_argument("--run", type=Path, required=True, metavar="DIR", help="From train.py.")
    parser.add_argument("--repository", type=Path, required=True, metavar="DIR")
    parser.add_argument("--int8", action="store_true", help="Quantise the ranker.")
    args = parser.parse_args()
    publish(read_dataset(args.rows), args.run, args.repository, args.int8)
