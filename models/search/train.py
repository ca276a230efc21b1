"""Trains oblivious trees on graded query-document pairs, and compiles them into a bundle."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import catboost
import numpy as np

import shortlist
from shortlist.errors import InputError, preview
from shortlist.files import Options
from shortlist.files.formats.column_description import beside
from shortlist.recipes.provenance import provenance
from shortlist.recipes.scripts import run_script
from shortlist.recipes.settings import read_settings
from shortlist.recipes.workers import Workers, add_options
from shortlist.runtime.bundle import staged

if __name__ == "__main__":
    run_script(__file__)

from .generate import generate
from .judgements import (
    Judgements,
    choose_columns,
    files_of,
    open_tables,
    read_judgements,
)
from .params import Params
from .report import Report
from .tradeoff import tradeoff

HERE = Path(__file__).parent
OBJECTIVES = {
    "pointwise": "RMSE",
    "pairwise": "PairLogit:max_pairs=1000",
    "listwise": "StochasticRank:metric=NDCG;top=10",
}


def fit(data: Judgements, params: Params) -> catboost.CatBoost:
    model = catboost.CatBoost(
        {
            "loss_function": OBJECTIVES[params.mode],
            "iterations": params.iterations,
            "depth": params.depth,
            "learning_rate": params.learning_rate,
            "l2_leaf_reg": params.l2,
            "random_seed": params.seed,
            "grow_policy": "SymmetricTree",
            "nan_mode": "Min",
            # Its default depends on the iterations, and a shorter run must give the first trees.
            "leaf_estimation_iterations": 1,
            "allow_writing_files": False,
            "logging_level": "Silent",
        }
    )
    names = list(data.names)
    model.fit(catboost.Pool(data.features, data.grades, group_id=data.queries, feature_names=names))
    return model


def _trained(
    data: Judgements, params: Params, team: Workers | None
) -> tuple[Callable[[int], object], int, np.ndarray]:
    """The model cut to any number of trees, how many it has, and each feature's percentage."""
    if team is not None:
        import lightgbm

        from .parallel import fit_in_parallel

        print(f"training with LightGBM on {team.count} workers", flush=True)
        booster = fit_in_parallel(data, params, team)
        gains = booster.feature_importance("gain")
        return (
            lambda trees: lightgbm.Booster(model_str=booster.model_to_string(trees)),
            booster.num_trees(),
            100 * gains / (gains.sum() or 1),
        )
    try:
        model = fit(data, params)
    except catboost.CatBoostError as error:
        raise InputError(str(error)) from None

    def first(trees: int) -> catboost.CatBoost:
        shorter = model.copy()
        shorter.shrink(trees)
        return shorter

    return first, model.tree_count_, model.get_feature_importance(type="PredictionValuesChange")


def run(args: argparse.Namespace, params: Params, data: Path) -> None:
    out = args.out.resolve()
    # A server would take a folder named 1-report for a version. It ignores one with an @.
    reports = (args.report or out.with_name(f"{out.name}@report")).resolve()
    if reports.is_relative_to(out):
        raise InputError(f"{out} holds only the bundle; give a --report folder outside it")

    named = tuple(filter(None, (args.label, args.group)))
    options = Options(cd=args.cd or beside(data), encoding=args.encoding, expect=named)
    tables = open_tables([data, args.test] if args.test else [data], options)
    columns = choose_columns(tables[0], args.label, args.group, args.ignore)
    parts = [read_judgements(table, columns) for table in tables]
    train, held_out = parts if args.test else parts[0].split(params.held_out)
    train.require_order("training")
    held_out.require_order("held-out")
    shared = set(train.context()) & set(held_out.context())
    context = [name for name in train.names if name in shared]

    print(f"{len(train.grades):,} rows to train on, {len(held_out.grades):,} held out")
    print(f"{len(train.names)} features, grades in {columns.label!r}, queries in {columns.group!r}")
    if unused := set(tables[0].names) - {columns.label, columns.group, *columns.features}:
        print(f"not features: {preview(sorted(unused), 12)}", flush=True)
    files = [file for table in tables for file in files_of(table)] + [args.cd] * bool(args.cd)
    choices = {"label": columns.label, "group": columns.group, "ignore": args.ignore}
    team = Workers.chosen(args)
    choices |= {"workers": team.count} if team else {}
    hashes = provenance(files, params.model_dump() | choices, HERE)

    # Entered first, so that a folder which cannot be replaced is refused before the training.
    with staged(out) as bundle:
        first_trees, trees, shares = _trained(train, params, team)
        options = {"names": train.names, "context": context, "provenance": hashes}
        shortlist.compile(first_trees(trees), bundle, **options)

    report = Report(
        params,
        tradeoff(first_trees, trees, held_out, context, params.candidates),
        held_out.ndcg(np.zeros(len(held_out.grades))),
        {train.names[at]: shares[at] for at in np.argsort(-shares, kind="stable")},
        context,
    )
    report.write(reports)
    print(f"{report.text()}\n\nbundle: {out}\nreport: {reports}")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)

    def path(flag: str, about: str, metavar: str = "FILE", **more: Any) -> None:
        parser.add_argument(flag, type=Path, metavar=metavar, help=about, **more)

    path("--data", "LETOR, Parquet or delimited text. By default, generated data.")
    parser.add_argument("--mode", choices=OBJECTIVES)
    parser.add_argument("--iterations", type=int, metavar="N", help="The number of trees.")
    parser.add_argument("--seed", type=int, metavar="S")
    path("--out", "The bundle.", "DIR", default=Path("build/search"))
    path("--report", "By default DIR@report, beside the bundle.", "DIR")
    path("--test", "The held-out queries. By default, a share of those in --data.")
    path("--params", "Defaults for the options above, and more.", default=HERE / "params.toml")
    parser.add_argument("--label", metavar="COLUMN", help="The grades.")
    parser.add_argument("--group", metavar="COLUMN", help="The query ids.")
    parser.add_argument(
        "--ignore",
        type=lambda text: text.split(","),
        default=[],
        metavar="A,B",
        help="Not features.",
    )
    path("--cd", "A CatBoost column description. By default the one beside --data.")
    parser.add_argument("--encoding", default="utf-8", metavar="NAME")
    add_options(parser)
    return parser.parse_args()


def main() -> None:
    args = arguments()
    params = read_settings(
        Params, args.params, mode=args.mode, iterations=args.iterations, seed=args.seed
    )
    with tempfile.TemporaryDirectory() as folder:
        run(args, params, args.data or generate(Path(folder, "generated.parquet")))
