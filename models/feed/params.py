"""What params.toml says, and the command line that every step starts from."""

import argparse
import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from shortlist.errors import InputError

HERE = Path(__file__).parent
Bits = Annotated[int, Field(ge=1, le=26)]
Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class Params(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    utc_offset_hours: float
    seed: int
    held_out_days: Annotated[int, Field(ge=0)]
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    embedding_rate: PositiveFloat
    embeddings: bool
    embedding_width: PositiveInt
    embedding_bits: Bits
    clusters: PositiveInt
    tower: Widths
    hidden: Widths
    statistics: bool
    decay: Annotated[float, Field(gt=0, le=1)]
    prior: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat]
    keys: dict[str, Bits]

    def but(self, **changes: object) -> "Params":
        """With the changes that are not None."""
        given = {name: value for name, value in changes.items() if value is not None}
        return _checked(self.model_dump() | given, "the options")


def read_params(path: Path = HERE / "params.toml") -> Params:
    try:
        return _checked(tomllib.loads(path.read_text("utf-8-sig")), str(path))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _checked(values: dict[str, object], place: str) -> Params:
    try:
        return Params.model_validate(values)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise InputError(f"{place}: {'; '.join(problems)}") from None


def command_line(about: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--params", type=Path, default=HERE / "params.toml", metavar="FILE")
    return parser
