"""Lets long work on a server's thread learn that its caller has hung up."""

from collections.abc import Callable
from contextvars import ContextVar

CALLER_GONE: ContextVar[Callable[[], bool]] = ContextVar("caller_gone", default=lambda: False)
"""Whoever runs work for a caller sets it, and the work asks it between its steps."""
