"""The option that names a model's columns, for every verb that opens a model."""

from typing import Annotated

from typer import Option

ColumnNames = Annotated[
    str | None,
    Option(
        "--names",
        metavar="NAME,...|FILE",
        help="Names for the columns of a model trained without any, in order, or a feature map.",
    ),
]
