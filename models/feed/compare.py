"""Prints held-out AUC for the ranker, its halves and two baselines, and for the served ranker."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import shortlist
from shortlist.errors import InputError
from shortlist.recipes.scripts import run_script

if __name__ == "__main__":
    run_script(__file__)

from .baselines import boosted_trees, popularity
from .dataset import TASKS, Dataset, read_dataset
from .learner import Learner, quality
from .params import Params, command_line, read_params
from .publish import compile_bundle, export
from .serving import serving

COLUMNS = [f"{task} {metric}" for task in TASKS for metric in ("AUC", "per user")]


def trained(past: Dataset, params: Params) -> Learner:
    learner = Learner("ranker", params, past)
    learner.cluster(past)
    list(learner.learn(past))
    return learner


def ranker(past: Dataset, future: Dataset, params: Params, **changes: bool) -> np.ndarray:
    return trained(past, params.but(**changes)).predict(future)


RIVALS = {
    "popularity": popularity,
    "embeddings": partial(ranker, embeddings=True, statistics=False),
    "statistics": partial(ranker, embeddings=False, statistics=True),
    "both": partial(ranker, embeddings=True, statistics=True),
    "catboost": boosted_trees,
}


def figures(future: Dataset, scores: np.ndarray) -> list[float]:
    return [value for task in quality(future, scores, TASKS).values() for value in task.values()]


def compare(past: Dataset, future: Dataset, params: Params, names: list[str], seeds: int) -> None:
    """Each cell is the mean over the seeds, and their standard deviation."""
    header("model", *COLUMNS)
    for name in names:
        runs = [RIVALS[name](past, future, params.but(seed=params.seed + n)) for n in range(seeds)]
        found = np.array([figures(future, scores) for scores in runs])
        spread = found.std(0, ddof=min(1, seeds - 1))
        line(name, *(f"{m:.4f} ± {s:.4f}" for m, s in zip(found.mean(0), spread, strict=True)))


def compare_served(past: Dataset, future: Dataset, params: Params) -> None:
    """Every held-out row goes through gRPC, by its ids."""
    learner = trained(past, params)
    graph, scores = export(learner, past), {"PyTorch": learner.predict(future)}
    with tempfile.TemporaryDirectory() as folder:
        repository = Path(folder, "repository")
        for name in ("float32", "int8"):
            compile_bundle(graph, past, repository / name / "1", int8=name == "int8")
        with serving(repository) as address, shortlist.Client(address) as client:
            for name in ("float32", "int8"):
                replies = [client.score(name, **future.request(row)) for row in range(len(future))]
                scores[f"served, {name}"] = np.vstack(replies)
    header("ranker", *COLUMNS, "largest difference")
    for name, found in scores.items():
        error = np.abs(found - scores["PyTorch"]).max()
        line(name, *(f"{value:.5f}" for value in figures(future, found)), f"{error:.1e}")


def header(*titles: str) -> None:
    print()
    line(*titles)
    line(*["---"] * len(titles))


def line(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser, every = command_line(__doc__), [*RIVALS, "served"]
    parser.add_argument("--rows", type=Path, required=True, metavar="DIR", help="From prepare.py.")
    parser.add_argument("--only", nargs="+", choices=every, default=every)
    parser.add_argument("--seeds", type=int, default=3, metavar="N")
    args = parser.parse_args()
    params = read_params(args.params)
    past, future = read_dataset(args.rows).split(params.held_out_days)
    if not len(future) or args.seeds < 1:
        raise InputError("expected at least one seed and one held-out day")
    print(f"{len(past):,} rows to learn from, {len(future):,} held out")
    if names := [name for name in args.only if name in RIVALS]:
        compare(past, future, params, names, args.seeds)
    if "served" in args.only:
        compare_served(past, future, params)
