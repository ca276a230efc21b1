"""What params.toml says, and the command line that every step starts from."""

import argparse
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from shortlist.recipes.settings import read_settings
from shortlist.system.toml_files import validated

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
        return validated(Params, self.model_dump() | changes, "the parameters")


def read_params(path: Path = HERE / "params.toml", **options: object) -> Params:
    return read_settings(Params, path, **options)


def command_line(about: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--params", type=Path, default=HERE / "params.toml", metavar="FILE")
    return parser
