"""The kinds of model, and the engine that scores each."""

from pkgutil import resolve_name

from shortlist.errors import ModelError, preview
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.engine import Engine

ENGINES = {
    "trees": "shortlist.runtime.trees.engine:TreeEngine",
    "network": "shortlist.runtime.network.engine:NetworkEngine",
    "text": "shortlist.runtime.text.engine:TextEngine",
}
"""By `Bundle.kind`. Each is imported on first use, so that trees never load onnxruntime."""


def open_engine(bundle: Bundle) -> Engine:
    if bundle.kind not in ENGINES:
        raise ModelError(
            f"expected a model of the kinds {preview(ENGINES)}, found {preview([bundle.kind])}; "
            "upgrade Shortlist"
        )
    engine: Engine = resolve_name(ENGINES[bundle.kind])(bundle)
    return engine
