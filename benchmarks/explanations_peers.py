"""Times shap or woodelf-explainer on a model and saved rows, without importing Shortlist."""

import sys
import time

import numpy as np
import pandas as pd


def main(peer: str, path: str, rows: str, results: str) -> None:
    if path.endswith(".txt"):
        import lightgbm

        model = lightgbm.Booster({"num_threads": 1}, model_file=path)
        x = pd.DataFrame(np.load(rows), columns=model.feature_name())
    else:
        import xgboost

        model = xgboost.Booster({"nthread": 1}, model_file=path)
        x = pd.DataFrame(np.load(rows)).add_prefix("f")
        model.feature_names = list(x)
    if peer == "shap":
        import shap

        explainer, options = shap.TreeExplainer(model), {"check_additivity": False}
    else:
        from woodelf.explainer import WoodelfExplainer

        explainer, options = WoodelfExplainer(model), {"verbose": False}
    explainer.shap_values(x[:2], **options)  # The first call reads the model.
    start = time.perf_counter()
    values = explainer.shap_values(x, **options)
    np.savez(results, values=values, seconds=time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
