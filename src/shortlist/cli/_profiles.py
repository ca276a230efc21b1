"""What `compile` and `update` share."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from shortlist.files.parallel import Mapper

Output = Annotated[Path, Option("-o", "--output", metavar="BUNDLE", help="The folder to write.")]
Users = Annotated[Path | None, Option(metavar="TABLE", help="User profiles, one row per id.")]
Items = Annotated[Path | None, Option(metavar="TABLE", help="Item profiles, one row per id.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Encode the profiles on a Ray cluster.")]


def mapper_for(ray: str | None) -> "AbstractContextManager[Mapper | None]":
    if ray is None:
        return nullcontext()
    from shortlist.batch.cluster import ray_mapper

    return ray_mapper(ray)
