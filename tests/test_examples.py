import json
import os
import shutil
import subprocess
from pathlib import Path

import lightgbm
import numpy as np
import pytest

from testkit.servers import serve

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.skipif(
    not (shutil.which("node") and os.environ.get("NODE_PATH")), reason="needs @grpc/grpc-js"
)
def test_node_ranks_in_the_packed_form(tmp_path):
    """The values differ only beyond float32's digits."""
    x = 1 + np.random.default_rng(0).random((400, 2)) * 1e-9
    x[::7, 1] = np.nan
    data = lightgbm.Dataset(x, (x[:, 0] - 1) * 1e9)
    booster = lightgbm.train({"verbose": -1, "num_threads": 1}, data, 10)
    booster.save_model(tmp_path / "ranker.txt")
    rows = [[None if np.isnan(value) else value for value in row] for row in x[:30].tolist()]
    sent = json.dumps({"ids": [f"é{row}" for row in range(30)], "rows": rows})
    with serve(tmp_path / "ranker.txt") as server:
        command = ["node", EXAMPLES / "node" / "rank.js", server.address, "ranker"]
        best = json.loads(subprocess.check_output(command, input=sent, text=True))
    expected = booster.predict(x[:30])
    order = np.argsort(-expected, kind="stable")[:10]
    assert [found["id"] for found in best] == [f"é{row}" for row in order]
    np.testing.assert_allclose([found["score"] for found in best], expected[order], atol=1e-6)
    assert np.ptp(expected) > 0.3
