"""What `score`, `eval` and `loadtest` share."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from shortlist.errors import InputError

if TYPE_CHECKING:
    from shortlist.batch.scorer import FileScorer

Model = Annotated[
    Path, Argument(metavar="MODEL", help="A trainer's file, a bundle or a pipeline.toml.")
]
Input = Annotated[str, Argument(metavar="INPUT", help="A file, a folder or a quoted glob.")]
Context = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUE", help="An input that is the same for all rows. Repeatable."),
]
Ignore = Annotated[
    str | None, Option(metavar="COLUMN,...", help="Columns that the model must not be given.")
]
By = Annotated[
    str | None, Option(metavar="OUTPUT", help="The output to rank by, if the model has several.")
]
AllowUnknown = Annotated[
    bool,
    Option("--allow-unknown", help="Leave a row that cannot be scored empty, and rank it last."),
]


def open_model(path: Path, column_names: Sequence[str] | None = None) -> "FileScorer":
    """A model, or a pipeline given by its file or its version's folder."""
    file = path if path.suffix.lower() == ".toml" else path / "pipeline.toml"
    if not os.path.isfile(file):  # noqa: PTH113
        from shortlist.loading import load

        return load(path, names=column_names)
    if column_names is not None:
        raise InputError("--names does not apply to a pipeline; give a stage's `inputs` instead")
    from shortlist.cli._pipelines import open_pipeline

    return open_pipeline(file)


def names(text: str | None) -> list[str]:
    return [name for name in (text or "").split(",") if name]


def pairs(context: Sequence[str] | None) -> dict[str, str]:
    if odd := [pair for pair in context or () if "=" not in pair]:
        raise InputError(f"expected --context NAME=VALUE, found {odd[0]!r}")
    return dict(pair.split("=", 1) for pair in context or ())


class _WithoutPandas:
    """Arrow imports pandas, if it can, just to ask whether a list is a Series."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def prepare_process(pandas: bool = False) -> None:
    from shortlist.system.allocator import reuse_large_buffers

    reuse_large_buffers()
    # Huge pages would round up each of the many buffers that a wide Parquet file needs.
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
    # Collections, at the start and at the exit, would be a tenth of a short job.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if not pandas:
        sys.meta_path.insert(0, _WithoutPandas())
    exit_on_sigterm()


def exit_on_sigterm() -> None:
    """Leaving by an exception takes the unfinished output away."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
