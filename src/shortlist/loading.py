"""Opens whatever a user calls a model."""

import os
from os import PathLike
from pathlib import Path

from shortlist.runtime.bundle import read_bundle
from shortlist.runtime.model import Model


def load(model: object) -> Model:
    """Open a bundle folder, or compile a trainer's file or in-memory model without writing it."""
    # Path.is_dir raises for a name that is too long or out of reach.
    if isinstance(model, str | PathLike) and os.path.isdir(model):  # noqa: PTH112
        return Model(read_bundle(Path(model)))
    from shortlist.compiler.driver import build

    return Model(build(model))
