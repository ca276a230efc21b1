"""What `compile`, `update` and `forget` share."""

import os
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from shortlist.files import Options
    from shortlist.files.parallel import Mapper
    from shortlist.inputs.ids import Ids
    from shortlist.schema import Key

Output = Annotated[Path, Option("-o", "--output", metavar="BUNDLE", help="The folder to write.")]
Users = Annotated[Path | None, Option(metavar="TABLE", help="User profiles, one row per id.")]
Items = Annotated[Path | None, Option(metavar="TABLE", help="Item profiles, one row per id.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Encode the profiles on a Ray cluster.")]
AsOf = Annotated[
    str | None,
    Option(
        metavar="TIME",
        help="When the tables were current: earlier live changes do not apply to them. "
        "By default, when their files were written.",
    ),
]
State = Annotated[
    str | None,
    Option(
        metavar="PLACE",
        help="The servers' --state, or the path that they serve if they have none.",
    ),
]


def listed_ids(text: str | None, key: "Key | None", options: "Options") -> "Ids | None":
    """From ID,ID,... or from the path of a table with the key column."""
    from shortlist.compiler.profiles.builder import ids_from_cells, is_delimited
    from shortlist.compiler.profiles.source import open_keyed
    from shortlist.inputs.ids import as_ids

    if text is None:
        return None
    if not (os.path.exists(text) or re.search(r"\.(csv|tsv|parquet|jsonl|txt)(\.\w+)?$", text)):  # noqa: PTH110
        return as_ids([part.strip() for part in text.split(",") if part.strip()])
    column = "user_id" if key is None else key.column
    table = open_keyed(text, column, options)
    column = table.require(column, "the ids")
    ids = as_ids(table.read({column: None}).column(0), column)
    in_cells = is_delimited(table) and (key is None or key.dtype == "integer") and len(ids)
    return ids_from_cells(ids, column) if in_cells else ids


def mapper_for(ray: str | None) -> "AbstractContextManager[Mapper | None]":
    if ray is None:
        return nullcontext()
    from shortlist.batch.cluster import ray_mapper

    return ray_mapper(ray)
