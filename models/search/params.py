"""What params.toml says."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt


class Params(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    mode: Literal["pointwise", "pairwise", "listwise"]
    iterations: PositiveInt
    depth: Annotated[int, Field(ge=1, le=16)]
    learning_rate: PositiveFloat
    l2: Annotated[float, Field(ge=0)]
    seed: Annotated[int, Field(ge=0)]
    held_out: Annotated[float, Field(gt=0, lt=1)]
    candidates: Annotated[int, Field(ge=1, le=100_000)]
