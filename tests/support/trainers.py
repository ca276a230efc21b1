"""Small, quiet, single-threaded training runs, and each library's own predictions."""

import json

import catboost
import lightgbm
import numpy as np
import xgboost


def train_catboost(x, y=None, cat_features=None, **options):
    defaults = {"iterations": 8, "depth": 4, "learning_rate": 0.3, "border_count": 32}
    quiet = {"verbose": False, "thread_count": 1, "allow_writing_files": False}
    return catboost.CatBoost(defaults | quiet | options).fit(x, y, cat_features=cat_features)


def save_catboost(model, form, folder):
    if form == "object":
        return model
    model.save_model(folder / f"model.{form}", format=form)
    return folder / f"model.{form}"


def catboost_predictions(model, x, kind):
    """Raw, then transformed. Of a binary classifier's two columns, the positive class."""
    raw, predicted = (model.predict(x, k, thread_count=1) for k in ("RawFormulaVal", kind))
    return raw, predicted[:, 1] if predicted.ndim > raw.ndim else predicted


def train_lightgbm(x, y, rounds=6, categorical="auto", **options):
    defaults = {"num_leaves": 12, "min_data_in_leaf": 3, "min_data_per_group": 3, "cat_smooth": 1}
    quiet = {"verbose": -1, "num_threads": 1}
    data = lightgbm.Dataset(x, y, group=[10] * (len(y) // 10), categorical_feature=categorical)
    return lightgbm.train(defaults | quiet | options, data, rounds)


def save_lightgbm(booster, form, folder):
    if form == "object":
        return booster
    path = folder / f"model.{form}"
    if form == "json":
        path.write_text(json.dumps(booster.dump_model()))
    else:
        booster.save_model(path)
    return path


def lightgbm_predictions(booster, x):
    return tuple(booster.predict(x, raw_score=raw, num_threads=1) for raw in (True, False))


def train_xgboost(x, y, rounds=6, types=None, **options):
    data = xgboost.DMatrix(x, y, feature_types=types, enable_categorical=True, nthread=1)
    objective = options.get("objective", "")
    if objective.startswith("rank:"):
        data.set_group([10] * (len(y) // 10))
    if objective == "survival:aft":
        data.set_info(label_lower_bound=y, label_upper_bound=y)
    return xgboost.train({"max_depth": 4, "nthread": 1} | options, data, rounds)


def save_xgboost(booster, form, folder):
    if form == "object":
        return booster
    booster.save_model(folder / f"model.{form}")
    return folder / f"model.{form}"


def xgboost_predictions(booster, x):
    """In place, since a DMatrix refuses infinities."""
    return tuple(
        np.array(booster.inplace_predict(x, predict_type=kind)) for kind in ("margin", "value")
    )
