"""A repository, a store and a server, with a model whose outputs show all that went into them."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import shortlist
from testkit.faults.ledger import ITEMS
from testkit.servers import Server, serve

MODEL = "shop"
CONTENTS = 3
REMOVAL_SECONDS = 3.0
WORKERS = 2

_FEATURES = '[counter.clicks]\naction = "click"\nby = ["item"]\nwindow = "1d"\n'
_NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
shop (float[n] {}, float[n] {}, float[n] price, float[n] clicks)
    => (float[n] mark, float[n] paid, float[n] clicked) {{
    content = Constant<value = float {{{}}}>()
    difference = Sub(a, b)
    mark = Add(difference, content)
    paid = Identity(price)
    clicked = Identity(clicks)
}}"""


def content_of(version: str) -> int:
    """What a version's `mark` adds to a - b."""
    return int(version) % CONTENTS * 100


def build_bundles(folder: Path) -> dict[object, Path]:
    """By their content, with "reordered", which takes b before a, and its "source" file."""
    from onnx import parser

    texts = {content_of(str(n)): ("a", "b", n * 100) for n in range(CONTENTS)}
    items, bundles = {"item_id": np.arange(ITEMS), "price": np.zeros(ITEMS, np.float32)}, {}
    for name, parts in {**texts, "reordered": ("b", "a", 0)}.items():
        file = folder / "shop.onnx"
        file.write_bytes(parser.parse_model(_NETWORK.format(*parts)).SerializeToString())
        bundles[name] = shortlist.compile(file, folder / str(name), items=items)
    return {**bundles, "source": file}


class Site:
    """All that the server writes lies under `disk`. `store` is a Valkey, or None for a folder."""

    def __init__(self, folder: Path, disk: Path, bundles: dict[object, Path], store=None) -> None:
        self.repository, self.disk, self.store = folder / "repository", disk, store
        self.model, self.log, self.temporary = self.repository / MODEL, disk / "log", disk / "tmp"
        self.routing = self.model / "routing.toml"
        self.server: Server
        self.bundles, self._running = bundles, ExitStack()
        self.server_logs: list[str] = []
        self.temporary.mkdir(parents=True)
        self.publish("1")
        (self.repository / "features.toml").write_text(_FEATURES)

    def publish(self, version: str, content: object = None) -> Path:
        hidden = self.model / ".arriving"
        shutil.copytree(self.bundles[content or content_of(version)], hidden)
        return hidden.rename(self.model / version)

    def start(self) -> None:
        state = self.store.url if self.store else self.disk / "state"
        flags = ["--state", state, "--request-log", self.log, "--request-log-sample", 0.1]
        flags += ["--poll-seconds", 0.1, "--removal-delay", REMOVAL_SECONDS]
        env = {"TMPDIR": os.fspath(self.temporary)}
        self.server = self._running.enter_context(
            serve(self.repository, *flags, workers=WORKERS, env=env)
        )
        self._running.callback(self._stop, self.server)

    def stop(self) -> None:
        self._running.close()

    def _stop(self, server: Server) -> None:
        server.process.terminate()
        server.process.wait(60)
        self.server_logs.append(server.log())
