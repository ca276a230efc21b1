"""Trains the pre-ranker and the ranker on prepared rows, or goes on from a checkpoint."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from shortlist.errors import InputError
from shortlist.recipes.provenance import digest, provenance
from shortlist.recipes.scripts import run_script
from shortlist.recipes.workers import Workers, add_options

if __name__ == "__main__":
    run_script(__file__)

from . import checkpoint
from .dataset import Dataset, read_dataset
from .learner import quality
from .parallel import learn_in_parallel
from .params import HERE, Params, command_line, read_params


def train(
    data: Dataset,
    out: Path,
    params: Params,
    resume: Path | None = None,
    team: Workers | None = None,
) -> None:
    state = resumed(resume, data, params) if resume else checkpoint.start(params, data)
    past, held_out = data.split(params.held_out_days)
    new = past.take(past.rows["time"] > state.until)
    if not len(new):
        raise InputError(f"{resume} has seen all these rows; add a day, or hold out fewer")

    if team is None:
        for _, lines in checkpoint.learn(state, new):
            print(*lines, sep="\n", flush=True)
    else:
        state, lines = learn_in_parallel(state, new, team)
        print(*lines, sep="\n")
    metrics = {}
    for name, learner in state.learners.items():
        if len(held_out):
            metrics[name] = quality(held_out, learner.predict(held_out), learner.network.tasks)
        for task, found in metrics.get(name, {}).items():
            print(
                f"{name} {task}: held-out AUC {found['auc']:.4f}, per user {found['user_auc']:.4f}"
            )

    notes = provenance(data.files, params.model_dump(), HERE)
    notes["trained through"] = str(np.datetime64(int(new.rows["day"][-1]), "D"))
    if resume:
        notes["resumed from sha256"] = digest([resume / checkpoint.CHECKPOINT])
    state = replace(state, params=params, until=float(new.rows["time"][-1]), provenance=notes)
    checkpoint.save(state, out, data)
    (out / "metrics.json").write_text(json.dumps(metrics, indent=1) + "\n")


def resumed(run: Path, data: Dataset, params: Params) -> checkpoint.Checkpoint:
    state = checkpoint.load(run, data)
    before = state.params.but(held_out_days=params.held_out_days).model_dump()
    if changed := [name for name, value in params if value != before[name]]:
        raise InputError(
            f"{run} was trained with another {', '.join(changed)}; "
            "give the same parameters, or train from the start"
        )
    return state


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--rows", type=Path, required=True, metavar="DIR", help="From prepare.py.")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--resume", type=Path, metavar="DIR", help="An earlier run's --out.")
    parser.add_argument("--held-out-days", type=int, metavar="N", help="0 trains on every row.")
    parser.add_argument("--seed", type=int)
    add_options(parser)
    args = parser.parse_args()
    params = read_params(args.params, held_out_days=args.held_out_days, seed=args.seed)
    train(read_dataset(args.rows), args.out, params, args.resume, Workers.chosen(args))
