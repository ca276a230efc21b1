import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# Ray forks to start its servers. In a process that has used gRPC, gRPC's fork handlers can hang.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _state_home(tmp_path_factory):
    """Keeps the default state of the servers that tests start out of the user's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state-home"))


@pytest.fixture(scope="session")
def data():
    """The folder of real data and other people's models."""
    if "SHORTLIST_TEST_DATA" not in os.environ:
        pytest.skip("SHORTLIST_TEST_DATA is not set")
    return Path(os.environ["SHORTLIST_TEST_DATA"])


@pytest.fixture(scope="session")
def ranker(tmp_path_factory):
    """A small CatBoost model: its `path`, the trainer's `model`, `names`, rows `x` and `scores`."""
    import catboost

    rng = np.random.default_rng(0)
    names = ["bm25", "clicks", "freshness", "length", "query_len", "title_match"]
    x = rng.normal(size=(400, len(names))).astype(np.float32)
    y = x[:, 0] + x[:, 1] * x[:, 2] - np.abs(x[:, 3]) + x[:, 4] * x[:, 5]
    model = catboost.CatBoostRegressor(
        iterations=40, depth=4, verbose=False, thread_count=1, allow_writing_files=False
    )
    model.fit(catboost.Pool(x, y, feature_names=names))
    path = tmp_path_factory.mktemp("ranker") / "ranker.cbm"
    model.save_model(path)
    return SimpleNamespace(path=path, model=model, names=names, x=x, scores=model.predict(x))
