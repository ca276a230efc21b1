"""What happens around the trees: how categories become keys, and sums become predictions."""

from dataclasses import dataclass
from typing import Literal

MISSING_KEY = -2
"""The key of a category code that is NaN, or of a name that the model does not know."""
INVALID_KEY = -1
"""The key of a category code that is negative or too large."""


@dataclass(frozen=True)
class Coding:
    """How the values of one categorical input become numbers.

    hash: CatBoost's. The key is the signed low half of the CityHash64 of the value's text.
    truncate: LightGBM's. The key is the code cut toward zero, so -0.5 is category 0.
    floor: XGBoost's. The same, but anything below zero is invalid.
    """

    input: int
    rule: Literal["hash", "truncate", "floor"]
    names: tuple[str, ...] = ()
    """If the trainer saw names: the text of each code. A bare matrix still holds codes."""
    numeric_names: bool = False
    """The names are numbers, so the numbers in a named column are names rather than codes."""


@dataclass(frozen=True)
class Transform:
    """The prediction is `function(slope * raw)`.

    uncertainty: `[s0, exp(2 * s1)]`. step: 1 where the score is above zero, else 0.
    sorted: a row's outputs in ascending order. expectiles: each output is the one before plus a
    positive step.
    """

    function: Literal[
        "identity",
        "sigmoid",
        "softmax",
        "exp",
        "softplus",
        "signed_square",
        "uncertainty",
        "step",
        "expm1",
        "sorted",
        "expectiles",
    ] = "identity"
    slope: float = 1.0
