"""What a CatBoost model's metadata says about its outputs."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from shortlist.compiler.trees.readers.catboost.saved import writer_of
from shortlist.compiler.trees.readers.checks import MAX_OUTPUTS, expect, limited, unknown_objective
from shortlist.runtime.trees.settings import Transform

_LOSSES = {
    Transform("sigmoid"): (
        "Logloss CrossEntropy Focal MultiClassOneVsAll MultiLogloss MultiCrossEntropy"
    ),
    Transform("softmax"): "MultiClass",
    Transform("exp"): "Poisson Tweedie",
    Transform("uncertainty"): "RMSEWithUncertainty",
    Transform(): (
        "RMSE RMSPE MAE MAPE Quantile MultiQuantile Expectile LogLinQuantile Lq Huber LogCosh Cox "
        "SurvivalAft MultiRMSE MultiRMSEWithMissingValues PairLogit PairLogitPairwise YetiRank "
        "YetiRankPairwise QueryRMSE QuerySoftMax QueryCrossEntropy GroupQuantile LambdaMart "
        "StochasticFilter StochasticRank Combination"
    ),
}
_TRANSFORMS = {loss: transform for transform, names in _LOSSES.items() for loss in names.split()}
_CLASSIFIER_METRICS = (
    "Logloss CrossEntropy MultiClass Accuracy BalancedAccuracy BalancedErrorRate BrierScore F F1 "
    "TotalF1 HammingLoss HingeLoss Kappa WKappa MCC Precision Recall ZeroOneLoss"
)


def section(info: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = info.get(key) or {}
    parsed: Mapping[str, Any] = json.loads(value) if isinstance(value, str) else value
    return parsed


def loss_of(info: Mapping[str, Any]) -> str:
    """Empty if the model does not say."""
    loss = section(info, "loss_function") or section(info, "params").get("loss_function") or {}
    return str(loss if isinstance(loss, str) else loss.get("type", "")).partition(":")[0]


def transform_of(info: Mapping[str, Any], dimensions: int) -> Transform:
    loss = loss_of(info)
    if loss in _TRANSFORMS:
        expect(loss != "RMSEWithUncertainty" or dimensions == 2, "a mean and a variance")
        return _TRANSFORMS[loss]
    if loss and "User" not in loss:
        raise unknown_objective(writer_of(info).name, loss)
    # Under the user's own loss CatBoost itself tells a classifier by its evaluation metric.
    metric = section(info, "params").get("metrics", {}).get("eval_metric", {}).get("type", "")
    if _classes(info) or metric in _CLASSIFIER_METRICS.split():
        return Transform("sigmoid" if dimensions == 1 else "softmax")
    return Transform()


def labels_of(info: Mapping[str, Any], dimensions: int) -> tuple[Sequence[object], list[int]]:
    """A label for each output, if known, and the output that each dimension of the leaves feeds.

    A class that was declared but never occurred is an output without a dimension.
    """
    classes = _classes(info)
    names = classes.get("class_names") or ()
    places = [int(label) for label in classes.get("class_to_label") or ()]
    declared = limited(len(names) or classes.get("classes_count", 0), MAX_OUTPUTS, "outputs")
    if len(places) != dimensions or dimensions == 1 or not declared:
        labels = names or places
        return labels if len(labels) == dimensions else (), list(range(dimensions))
    expect(len(set(places).intersection(range(declared))) == dimensions, "a class a dimension")
    return names or range(declared), places


def _classes(info: Mapping[str, Any]) -> Mapping[str, Any]:
    return section(info, "class_params") or section(info, "multiclass_params")
