"""Takes a model through its compiler and onto disk."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from shortlist.compiler.roles import Roles
from shortlist.runtime.bundle import Bundle, staged, write_bundle


def build(model: object, roles: Roles | None = None) -> Bundle:
    """Compile in memory, and check the result against the source."""
    from shortlist.compiler.trees.compile import compile_trees

    return compile_trees(model, roles or Roles())


def compile(model: object, bundle: str | PathLike[str], *, context: Sequence[str] = ()) -> Path:
    """Compile a trainer's file or in-memory model into the folder `bundle`."""
    with staged(Path(bundle)) as folder:
        write_bundle(build(model, Roles(context=tuple(context))), folder)
    return Path(bundle)
