"""The earlier way to declare methods, until live_features.py has moved to methods.py."""

from collections.abc import Mapping
from typing import Any

from shortlist.server.grpc.methods import Unary, parse

__all__ = ["parse", "service", "unary"]


def unary(answer: Any) -> Any:
    return answer


def service(name: str, methods: Mapping[str, Any]) -> Any:
    return {
        f"/{name}/{method}": Unary(answer, "write" if method == "Record" else "read")
        for method, answer in methods.items()
    }
