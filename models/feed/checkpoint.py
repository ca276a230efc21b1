"""Both networks, with all that is needed to go on training them."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from shortlist.errors import InputError
from shortlist.files import replacing

from .dataset import Dataset
from .learner import ALONE, Learner, Share
from .networks import NETWORKS
from .params import Params

CHECKPOINT, FORMAT = "checkpoint.pt", 1


@dataclass(frozen=True)
class Checkpoint:
    params: Params
    learners: dict[str, Learner]
    until: float
    """The time of the last row that was learnt from."""
    provenance: dict[str, str]


def start(params: Params, data: Dataset) -> Checkpoint:
    learners = {name: Learner(name, params, data) for name in NETWORKS}
    for learner in learners.values():
        learner.cluster(data)
    return Checkpoint(params, learners, float("-inf"), {})


def learn(
    state: Checkpoint, data: Dataset, share: Share = ALONE
) -> Iterator[tuple[Checkpoint, list[str]]]:
    """Learns from the rows after the checkpoint. Yields after each day, with a line per network."""
    new = data.take(data.rows["time"] > state.until)
    for day in np.unique(new.rows["day"]):
        rows = new.take(new.rows["day"] == day)
        lines = [
            f"{name} {date}: log loss {loss:.4f}"
            for name, learner in state.learners.items()
            for date, loss in learner.learn(rows, share)
        ]
        yield replace(state, until=float(rows.rows["time"][-1])), lines


def save(checkpoint: Checkpoint, run: Path, data: Dataset) -> None:
    saved = {
        "format": FORMAT,
        "inputs": data.layout(),
        "params": checkpoint.params.model_dump(),
        "learners": {name: learner.state() for name, learner in checkpoint.learners.items()},
        "until": checkpoint.until,
        "provenance": checkpoint.provenance,
    }
    with replacing(run / CHECKPOINT) as file:
        torch.save(saved, file)


def load(run: Path, data: Dataset) -> Checkpoint:
    path = run / CHECKPOINT
    try:
        saved = torch.load(path, weights_only=True)
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if saved.get("format") != FORMAT:
        raise InputError(f"{path}: expected format {FORMAT}, found {saved.get('format')}")
    if changed := {name for name, _ in saved["inputs"].items() ^ data.layout().items()}:
        raise InputError(
            f"{path} and {data.folder} differ in the inputs {', '.join(sorted(changed))}; "
            "prepare the rows as before, or train from the start"
        )
    params = Params.model_validate(saved["params"])
    learners = {name: Learner(name, params, data) for name in NETWORKS}
    for name, learner in learners.items():
        learner.restore(saved["learners"][name])
    return Checkpoint(params, learners, saved["until"], saved["provenance"])
