import numpy as np
import pytest

import shortlist
from shortlist.features.state.stores import open_store
from testkit.servers import serve
from testkit.stores import Cluster, Redis, Sentinel
from tests.features.support import DECLARED, TOML


@pytest.fixture(scope="session")
def _redis():
    with Redis() as server:
        server.nodes = [server]
        yield server


@pytest.fixture(scope="session")
def _cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def _sentinel():
    with Sentinel() as sentinel:
        yield sentinel


@pytest.fixture(params=["embedded", "redis", "cluster", "sentinel"])
def place(request, tmp_path):
    """What --state would be given, for each kind of store."""
    if request.param == "embedded":
        return str(tmp_path / "state")
    servers = request.getfixturevalue(f"_{request.param}")
    for node in servers.nodes:
        node.client.flushall()
    return servers.url


@pytest.fixture
def store(place):
    opened = open_store(place, DECLARED)
    yield opened
    opened.close()


@pytest.fixture(scope="session")
def plain_server(tmp_path_factory):
    """Serves the features of `support.TOML`, and a model that scores an item by its price."""
    from onnx import parser, save

    folder = tmp_path_factory.mktemp("repository")
    network = """<ir_version: 8, opset_import: ["": 17]>
    shop (float[N] price, float[N] by_item) => (float[N] score) {score = Add(price, by_item)}"""
    save(parser.parse_model(network), file := tmp_path_factory.mktemp("model") / "shop.onnx")
    shortlist.compile(file, folder / "shop/1", items={"item_id": [1, 2], "price": np.zeros(2)})
    (folder / "features.toml").write_text(TOML)
    with serve(folder) as server:
        yield server
