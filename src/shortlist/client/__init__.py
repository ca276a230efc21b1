"""Clients of a Shortlist server. They load neither LLVM nor onnxruntime."""

from shortlist.client.asynchronous import AsyncClient
from shortlist.client.blocking import Client

__all__ = ["AsyncClient", "Client"]
