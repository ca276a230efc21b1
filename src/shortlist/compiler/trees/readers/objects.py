"""Reads a trainer's object, mostly by asking it for the bytes that it would save."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.checks import require_fitted
from shortlist.compiler.trees.readers.describe import outputs_of
from shortlist.compiler.trees.readers.formats import parse
from shortlist.compiler.trees.readers.xgboost import ubjson
from shortlist.compiler.trees.readers.xgboost.convert import xgboost_forest
from shortlist.compiler.trees.readers.xgboost.wrapper import require_nan_as_missing
from shortlist.errors import ModelError
from shortlist.runtime.trees.settings import Transform


def from_object(model: Any) -> Forest:
    # By the class's home, so that subclasses count and no library has to be imported.
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "catboost" in libraries and hasattr(model, "is_fitted"):
        return _from_catboost(model)
    if libraries.isdisjoint({"lightgbm", "xgboost"}):
        if "sklearn" not in libraries:
            raise _not_a_model()
        from shortlist.compiler.trees.readers.sklearn.convert import sklearn_forest

        return sklearn_forest(model)
    if not hasattr(type(model), "fit"):
        return _from_booster(model, as_wrapper=False)  # A CVBooster claims every attribute.
    require_fitted(getattr(model, "_Booster", None) is not None)
    if "lightgbm" in libraries:
        forest = _from_booster(model.booster_, as_wrapper=True)
    else:
        require_nan_as_missing(model.missing)
        forest = _from_booster(model.get_booster(), as_wrapper=True)
    return replace(forest, outputs=outputs_of(len(forest.bias), getattr(model, "classes_", ())))


def _from_catboost(model: Any) -> Forest:
    require_fitted(model.is_fitted())
    forest = parse(_saved(model._serialize_model))
    if hasattr(model, "predict_proba") and forest.transform == Transform():
        # A file does not always show that a loss of the user's own was a classifier's.
        function = "sigmoid" if len(forest.bias) == 1 else "softmax"
        return replace(forest, transform=Transform(function))  # type: ignore[arg-type]
    return forest


def _from_booster(booster: Any, as_wrapper: bool) -> Forest:
    if hasattr(type(booster), "save_raw"):
        data = _saved(lambda: bytes(booster.save_raw("ubj")))
        return xgboost_forest(ubjson.decode(data), as_wrapper)
    if hasattr(booster, "model_to_string"):
        return parse(_saved(lambda: booster.model_to_string().encode()))
    raise _not_a_model()


def _saved(save: Callable[[], bytes]) -> bytes:
    try:
        return save()
    except Exception as error:  # Each library has its own class, and none may be imported.
        reason = str(error).partition("\n")[0][:200]
        raise ModelError(
            f"its own library cannot save the model in memory ({reason}); save it to a file with "
            "`save_model`, and give that"
        ) from error


def _not_a_model() -> ModelError:
    return ModelError(
        "expected a path, or a CatBoost, LightGBM, XGBoost or scikit-learn model; pass one of "
        "those, or export this one to ONNX"
    )
