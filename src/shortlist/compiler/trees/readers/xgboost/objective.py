"""How each XGBoost objective turns sums into predictions, and its base score into a sum."""

import numpy as np

from shortlist.compiler.trees.readers.checks import unknown_objective
from shortlist.compiler.trees.readers.xgboost.fields import Version, writer_of
from shortlist.inputs.frame import Array
from shortlist.runtime.trees.settings import Transform

_OBJECTIVES = {
    Transform(): (
        "reg:squarederror reg:linear reg:squaredlogerror reg:pseudohubererror reg:absoluteerror "
        "reg:quantileerror reg:normal binary:logitraw rank:pairwise rank:ndcg rank:map "
        "LambdaRankObj"  # What 1.0 saves for all three ranking objectives.
    ),
    Transform("sigmoid"): "binary:logistic reg:logistic",
    Transform("softmax"): "multi:softprob multi:softmax",
    Transform("exp"): "count:poisson reg:gamma reg:tweedie survival:cox survival:aft",
    Transform("expm1"): "reg:squaredlog1perror",
    Transform("expectiles"): "reg:expectileerror",
    Transform("step"): "binary:hinge",
}
_TRANSFORMS = {name: t for t, names in _OBJECTIVES.items() for name in names.split()}
_EPSILON = np.float32(1e-6)
"""XGBoost keeps a probability this far from 0 and 1, and expectiles this far apart."""


def transform_of(objective: str, version: Version) -> Transform:
    if objective not in _TRANSFORMS:
        raise unknown_objective(writer_of(version).name, objective)
    if objective == "reg:quantileerror" and version >= (3, 4):
        return Transform("sorted")
    return _TRANSFORMS[objective]


def bias_of(base_score: str, objective: str, version: Version) -> Array:
    """It is stored as a prediction, except for multiclass models.

    All is done in float32, as XGBoost does: close to 1 its rounding is larger than the tolerance.
    """
    score = np.array(base_score.strip("[]").split(","), np.float32)
    function = _TRANSFORMS[objective].function
    if function == "sigmoid" or (objective == "binary:logitraw" and version < (1, 3, 1)):
        score = -np.log(1 / np.clip(score, _EPSILON, 1 - _EPSILON) - 1)
    elif function == "exp":
        score = np.log(score)
    elif function == "expm1":
        score = np.log1p(score)
    elif function == "expectiles":
        steps = np.maximum(np.diff(score) - _EPSILON, _EPSILON)
        score = np.append(score[:1], steps + np.log(-np.expm1(-steps)))
    return score.astype(np.float64)
