import os
import subprocess
import sys

import catboost
import numpy as np

from shortlist.demo.tour import RANKER, RESULTS


def test_the_demo_ranks_as_catboost_does_whatever_the_server_settings():
    env = {**os.environ, "SHORTLIST_TOKENS": "meant-for-another-server", "COLUMNS": "100"}
    command = [sys.executable, "-m", "shortlist", "demo"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, env=env).stdout
    scores = catboost.CatBoost().load_model(RANKER).predict([[*r, 3] for r in RESULTS.values()])
    assert sorted(RESULTS, key=shown.index) == [list(RESULTS)[at] for at in np.argsort(-scores)]
    assert all(f"{score:.2f}" in shown for score in scores)
    assert "documents/s" in shown
