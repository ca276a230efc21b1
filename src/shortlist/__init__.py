"""Shortlist compiles ranking models and serves them.

Names are imported on first use, so that a client never loads LLVM and a scorer never loads gRPC.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from shortlist.errors import ShortlistError

if TYPE_CHECKING:
    from shortlist.changes.offline import update
    from shortlist.client import AsyncClient, Client
    from shortlist.compiler.driver import compile
    from shortlist.loading import load
    from shortlist.results import Ranking
    from shortlist.runtime.model import Model

__all__ = [
    "AsyncClient",
    "Client",
    "Model",
    "Ranking",
    "ShortlistError",
    "compile",
    "load",
    "update",
]
__version__ = "0.2.0"

_HOMES = {
    "AsyncClient": "client",
    "Client": "client",
    "Model": "runtime.model",
    "Ranking": "results",
    "compile": "compiler.driver",
    "load": "loading",
    "update": "changes.offline",
}


def __getattr__(name: str) -> object:
    if name == "files":
        return import_module("shortlist.files")
    if name not in _HOMES:
        raise AttributeError(f"module 'shortlist' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"shortlist.{_HOMES[name]}"), name)
    return globals()[name]
