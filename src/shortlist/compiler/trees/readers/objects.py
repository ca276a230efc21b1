"""Asks a trainer's object for the bytes that it would save."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.describe import outputs_of
from shortlist.compiler.trees.readers.formats import parse
from shortlist.errors import ModelError


def from_object(model: Any) -> Forest:
    # By the class's home, so that subclasses count and no library has to be imported.
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "catboost" in libraries and hasattr(model, "is_fitted"):
        _require_fitted(model.is_fitted())
        return _from_saved(model._serialize_model)
    if libraries.isdisjoint({"lightgbm", "xgboost"}):
        raise _not_a_model()
    if not hasattr(type(model), "__sklearn_is_fitted__"):  # A CVBooster claims every attribute.
        return _from_booster(model)
    _require_fitted(model.__sklearn_is_fitted__())
    if "lightgbm" in libraries:
        forest = _from_booster(model.booster_)
    else:
        _require_nan_as_missing(model.missing)
        forest = _from_booster(model.get_booster())
    return replace(forest, outputs=outputs_of(len(forest.bias), getattr(model, "classes_", ())))


def _from_booster(booster: Any) -> Forest:
    if hasattr(type(booster), "save_raw"):
        return _from_saved(lambda: bytes(booster.save_raw("ubj")))
    if hasattr(booster, "model_to_string"):
        return _from_saved(lambda: booster.model_to_string().encode())
    raise _not_a_model()


def _from_saved(save: Callable[[], bytes]) -> Forest:
    try:
        data = save()
    except Exception as error:  # Each library has its own class, and none may be imported.
        reason = str(error).partition("\n")[0][:200]
        raise ModelError(f"its own library cannot save the model: {reason}") from error
    return parse(data)


def _not_a_model() -> ModelError:
    return ModelError(
        "expected a path, or a CatBoost, LightGBM or XGBoost model; pass one of those (from a "
        "pipeline or a search, the estimator inside it), or export this one to ONNX"
    )


def _require_fitted(fitted: bool) -> None:
    if not fitted:
        raise ModelError("the model is not trained; call `fit` or `load_model` first")


def _require_nan_as_missing(missing: float | None) -> None:
    if missing is not None and not math.isnan(missing):
        raise ModelError(
            f"expected missing=nan, found missing={missing}, which the trees do not record; pass "
            "`model.get_booster()`, and give NaN in place of that value when scoring"
        )
