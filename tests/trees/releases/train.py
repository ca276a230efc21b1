"""Trains seeded recipes with whichever release of a trainer is installed: `train.py NAME FOLDER`.

Each recipe leaves a folder with its model files, and `case.json` with rows and the release's own
predictions. It runs on Python 3.8 too, and does not import Shortlist.
"""

import json
import random
import sys
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

ROWS = 240
XGBOOST_OBJECTIVES = {
    "real": "reg:squarederror reg:pseudohubererror reg:absoluteerror reg:normal",
    "quantiles": "reg:quantileerror reg:expectileerror",
    "positive": "reg:squaredlogerror reg:squaredlog1perror reg:gamma reg:tweedie count:poisson "
    "survival:cox survival:aft",
    "binary": "binary:logistic binary:logitraw binary:hinge reg:logistic rank:map",
    "classes": "multi:softprob rank:ndcg rank:pairwise",
}
XGBOOST_STYLES = [
    {},
    {"booster": "dart", "rate_drop": 0.5},
    {"booster": "gblinear"},
    {"num_parallel_tree": 3, "subsample": 0.7},
    {"tree_method": "exact", "gamma": 2},
    {"tree_method": "hist", "multi_strategy": "multi_output_tree"},
    {"tree_method": "hist", "lambdarank_unbiased": True, "base_score": 0.3},
]
LIGHTGBM_OBJECTIVES = {
    "real": "regression regression_l1 huber fair quantile mape",
    "positive": "poisson gamma tweedie",
    "binary": "binary xentropy xentlambda",
    "classes": "multiclass multiclassova lambdarank rank_xendcg",
}
LIGHTGBM_STYLES = [
    {},
    {"boosting": "dart"},
    {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1, "feature_fraction": 0.8},
    {"zero_as_missing": True, "sigmoid": 0.7},
    {"use_missing": False, "reg_sqrt": True},
    {"linear_tree": True},
    {"min_gain_to_split": 1e9},
]
CATBOOST_OBJECTIVES = {
    "real": "RMSE MAE RMSEWithUncertainty MultiQuantile:alpha=0.2,0.8",
    "positive": "Poisson Tweedie:variance_power=1.5",
    "binary": "Logloss CrossEntropy",
    "classes": "MultiClass MultiClassOneVsAll YetiRank QueryRMSE",
}
CATBOOST_STYLES = [
    {},
    {"grow_policy": "Lossguide"},
    {"nan_mode": "Max", "one_hot_max_size": 10},
    {"max_ctr_complexity": 3},
]


def sample(seed, kind="real"):
    """Few distinct values, so that rows fall on the borders. The last column holds codes."""
    rng = np.random.RandomState(seed)
    x = np.column_stack([rng.normal(size=(ROWS, 4)).round(1), rng.randint(0, 8, ROWS)])
    y = x[:, 0] + x[:, 1] * x[:, 2] + 2 * np.sin(3 * x[:, 4]) + rng.normal(size=ROWS)
    x[rng.rand(ROWS) < 0.2, 1] = np.nan
    share = y.argsort().argsort() / ROWS
    labels = {"positive": np.exp(y / 3), "binary": (share > 0.7) * 1, "classes": (share * 3) // 1}
    return x.astype(np.float32), labels.get(kind, y)


def with_odd_codes(x):
    rows = x.copy()
    rows[:70, 4] = [np.nan, -1, 8, 31, 32, 40, 1000] * 10
    return rows


def with_names(x, *levels):
    frame = pd.DataFrame(x[:, :4], columns=list("abcd"))
    for at, own in enumerate(levels):
        frame[f"kind{at}"] = pd.Categorical(np.array(own)[(x[:, 4].astype(int) + at) % len(own)])
    return frame


def crossed(objectives, styles):
    """Each objective plain and in two other styles."""
    for kind, names in objectives.items():
        for name in names.split():
            for style in [0, *random.Random(name).sample(range(1, len(styles)), 2)]:
                yield f"{name}-{style}", (kind, name, styles[style])


def version_of(library):
    return tuple(map(int, library.__version__.split(".")[:2]))


def save_xgboost(xgb, model, folder):
    for suffix in ("json", "ubj")[: 1 + (version_of(xgb) >= (1, 6))]:
        model.save_model(str(folder / f"model.{suffix}"))


def xgboost_booster(xgb, kind, objective, style, folder):
    x, y = sample(1, kind)
    data = xgb.DMatrix(x, y)
    if objective.startswith("rank"):
        data.set_group([10] * (ROWS // 10))
    if objective == "survival:aft":
        for bound in ("label_lower_bound", "label_upper_bound"):
            data.set_float_info(bound, y)
    alphas = [0.45, 0.5, 0.55]
    options = {"objective": objective, "max_depth": 3, "nthread": 1, "verbosity": 0, **style}
    options.update({"num_class": 3} if objective.startswith("multi") else {})
    options.update(
        {"quantile_alpha": alphas, "expectile_alpha": alphas} if kind == "quantiles" else {}
    )
    model = xgb.train(options, data, 6)
    save_xgboost(xgb, model, folder)
    return sample(2)[0], model.predict(xgb.DMatrix(sample(2)[0]))


def xgboost_stopped(xgb, parallel, save_as, folder):
    (x, y), held = sample(1, "classes"), sample(2, "classes")
    model = xgb.XGBClassifier(learning_rate=1, num_parallel_tree=parallel, subsample=0.8, n_jobs=1)
    stopping = {"early_stopping_rounds": 3}
    if version_of(xgb) >= (1, 6):
        model, stopping = model.set_params(**stopping), {}
    model.fit(x, y, eval_set=[held], verbose=False, **stopping)
    if save_as == "wrapper":
        save_xgboost(xgb, model, folder)
        return x, model.predict_proba(x)
    options = {"objective": "multi:softprob", "num_class": 3, "nthread": 1}
    model = xgb.train(options, xgb.DMatrix(x, y), 2, xgb_model=model.get_booster())
    save_xgboost(xgb, model, folder)
    return x, model.predict(xgb.DMatrix(x))


def xgboost_forest(xgb, folder):
    x, y = sample(1)
    model = xgb.XGBRFRegressor(n_estimators=5, max_depth=3, n_jobs=1).fit(x, y)
    save_xgboost(xgb, model, folder)
    return x, model.predict(x)


def xgboost_categories(xgb, levels, folder):
    x, y = sample(1)
    x[::5, 4] = x[::5, 4] if levels else np.nan
    rows = with_names(x, *levels) if levels else with_odd_codes(x)
    types = {} if levels else {"feature_types": [*"qqqqc"]}
    matrix = partial(xgb.DMatrix, enable_categorical=True, **types)
    model = xgb.train({"tree_method": "hist", "nthread": 1}, matrix(rows if levels else x, y), 6)
    save_xgboost(xgb, model, folder)
    # Loaded again, since 1.6 sizes its sets of categories differently then.
    return rows, xgb.Booster(model_file=str(folder / "model.json")).predict(matrix(rows))


def xgboost_recipes(xgb):
    for name, recipe in crossed(XGBOOST_OBJECTIVES, XGBOOST_STYLES):
        yield name, partial(xgboost_booster, xgb, *recipe)
    for parallel in (1, 2):
        for save_as in ("wrapper", "continued"):
            yield f"stopped-{parallel}-{save_as}", partial(xgboost_stopped, xgb, parallel, save_as)
    yield "forest", partial(xgboost_forest, xgb)
    if version_of(xgb) >= (1, 6):
        yield "codes", partial(xgboost_categories, xgb, [])
    if version_of(xgb) >= (3, 1):
        yield "names", partial(xgboost_categories, xgb, [["Oslo", "Lima", "Pune"], [30, 2, 7, 0]])
    if version_of(xgb) >= (3, 3):
        yield "unsigned", partial(xgboost_categories, xgb, [np.array([1, 40000, 65535], np.uint16)])
    if version_of(xgb) >= (3, 5):
        yield "unicode", partial(xgboost_categories, xgb, [["Oslo", "東京", "Zürich"]])


def lightgbm_recipes(lgb):
    def booster(kind, objective, style, folder, levels=()):
        x, y = sample(1, kind)
        rows = with_names(x, *levels) if levels else with_odd_codes(sample(2)[0])
        categorical = "auto" if levels else [4]
        data = lgb.Dataset(
            rows if levels else x, y, group=[10] * (ROWS // 10), categorical_feature=categorical
        )
        small = {"num_leaves": 8, "min_data_in_leaf": 3, "min_data_per_group": 3}
        options = {"objective": objective, "num_threads": 1, "verbose": -1, **small, **style}
        options.update({"num_class": 3} if objective.startswith("multi") else {})
        model = lgb.train(options, data, 5)
        model.save_model(str(folder / "model.txt"))
        dump = json.dumps(model.dump_model(), default=int)
        # Early dumps lack the objective, and are refused, or the linear leaves, and look whole.
        if "objective" in dump and ("linear_tree" not in style or "leaf_const" in dump):
            (folder / "model.json").write_text(dump)
        return rows, model.predict(rows)

    for name, recipe in crossed(LIGHTGBM_OBJECTIVES, LIGHTGBM_STYLES):
        yield name, partial(booster, *recipe)
    yield "names", partial(booster, "real", "regression", {}, levels=[["Oslo", "東京", "Pune"]])


def catboost_recipes(cb):
    def booster(kind, objective, style, folder):
        x, y = sample(1, kind)
        frame, rows = (with_names(x, [*"abcdefg"], [*"xyz"]) for x in (x, sample(2)[0]))
        frame, rows = (own.astype({"kind0": str, "kind1": str}) for own in (frame, rows))
        rows.loc[::9, "kind0"] = "unseen"
        groups = np.arange(ROWS) // 10 if objective in ("YetiRank", "QueryRMSE") else None
        quiet = {"verbose": False, "thread_count": 1, "allow_writing_files": False}
        model = cb.CatBoost(
            {"loss_function": objective, "iterations": 5, "depth": 4, **quiet, **style}
        )
        model.fit(cb.Pool(frame, y, [4, 5], group_id=groups))
        model.save_model(str(folder / "model.cbm"))
        if "grow_policy" not in style or version_of(cb) >= (1, 0):
            model.save_model(str(folder / "model.json"), format="json")
        if objective.startswith(("Logloss", "CrossEntropy", "MultiClass")):
            chances = model.predict(rows, "Probability")
            return rows, chances[:, 1] if kind == "binary" else chances
        raw = model.predict(rows, "RawFormulaVal")
        if objective == "RMSEWithUncertainty":
            return rows, model.predict(rows, objective)
        return rows, np.exp(raw) if kind == "positive" else raw

    for name, recipe in crossed(CATBOOST_OBJECTIVES, CATBOOST_STYLES):
        yield name, partial(booster, *recipe)


def main(name, target):
    library = import_module(name)
    recipes = {
        "xgboost": xgboost_recipes,
        "lightgbm": lightgbm_recipes,
        "catboost": catboost_recipes,
    }
    for title, recipe in recipes[name](library):
        folder = Path(target, f"{name}-{library.__version__}", title.replace(":", "-"))
        folder.mkdir(parents=True, exist_ok=True)
        try:
            rows, expected = recipe(folder)
        except Exception as error:  # This release lacks the objective, or the style.
            (folder / "skipped").write_text(repr(error))
            continue
        rows = rows.to_dict("list") if isinstance(rows, pd.DataFrame) else rows.tolist()
        case = {"rows": rows, "expected": expected.tolist()}
        (folder / "case.json").write_text(json.dumps(case, default=int))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
