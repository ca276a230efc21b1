"""A repository with one model of each kind that a face must carry, and a plain HTTP caller."""

import json
import shutil
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection
from types import SimpleNamespace

import numpy as np

from testkit.profiles import Catalogue

CASCADE = """
[[stage]]
model = "light"
keep = 5

[[stage]]
model = "ranker"
"""
FEATURES = """
[counter.item_clicks]
action = "click"
by = ["item"]
window = "1h"
"""


def train(x, y, names=None, kind="Regressor", **pool):
    import catboost

    model = getattr(catboost, f"CatBoost{kind}")(
        iterations=15, depth=4, verbose=False, thread_count=1, allow_writing_files=False
    )
    return model.fit(catboost.Pool(x, y, feature_names=names, **pool))


def place(repository, name, version=1):
    folder = repository / name / str(version)
    folder.mkdir(parents=True)
    return folder


def declare(repository, name, text):
    (place(repository, name) / "pipeline.toml").write_text(text)


def build_repository(folder, ranker):
    """Returns the trainer's models that are not `ranker` itself."""
    x, y = ranker.x, ranker.scores
    models = SimpleNamespace(
        old=train(x, -y, ranker.names),
        light=train(x[:, [1, 0]], y, ["clicks", "bm25"]),
        grades=train(x, np.digitize(y, [-1, 0]), ranker.names, "Classifier"),
    )
    models.old.save_model(place(folder, "ranker", 1) / "model.cbm")
    shutil.copy(ranker.path, place(folder, "ranker", 2))
    (folder / "ranker" / "routing.toml").write_text('[labels]\nprevious = "1"\n')
    models.light.save_model(place(folder, "light") / "model.cbm")
    models.grades.save_model(place(folder, "grades") / "model.cbm")
    Catalogue(ranker).compile(folder / "feed" / "1")
    declare(folder, "cascade", CASCADE)
    (folder / "features.toml").write_text(FEATURES)
    return models


@dataclass(frozen=True)
class Reply:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def http(address, path, body=None, headers=None, method=None, tls=None):
    """A dict is sent as JSON."""
    if isinstance(body, dict):
        body = json.dumps(body).encode()
    if tls is None:
        connection = HTTPConnection(address, timeout=120)
    else:
        connection = HTTPSConnection(address, timeout=120, context=tls)
    try:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()
