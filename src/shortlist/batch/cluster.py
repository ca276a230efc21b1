"""Runs a function over a stream of items on Ray Data, and gives back the results in order."""

import logging
import os
import pickle
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import patch

import pyarrow as pa

from shortlist.errors import InputError, ShortlistError, UnavailableError
from shortlist.files.parallel import A, B, Mapper
from shortlist.inputs.frame import Arrow
from shortlist.system.cores import usable_cores

WINDOW_BYTES_PER_CORE = 16 << 20
"""Of items sent to the cluster at a time, which bounds what this process holds."""
OBJECT_STORE_BYTES = 512 << 20

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DATA_DISABLE_PROGRESS_BARS": "1"}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""On any system, this makes Ray take 127.0.0.1 instead of asking for a route to the internet."""

_opened: dict[str, Any] = {}
"""In a worker, the function that is being mapped. It keeps its model open between tasks."""


@contextmanager
def ray_mapper(address: str) -> Iterator[Mapper]:
    with ray_session(address) as ray:
        import_module("ray.data").DataContext.get_current().execution_options.preserve_order = True
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        yield partial(_map, ray)


def is_local(address: str) -> bool:
    """Whether the Ray cluster at this address is on this machine."""
    return address == "local" or address.startswith(("127.0.0.1:", "localhost:"))


@contextmanager
def ray_session(address: str) -> Iterator[Any]:
    """The `ray` module, connected to `address` or, if that is "local", to a new cluster."""
    here = is_local(address)
    with patch.dict(os.environ, _QUIET | (_LOOPBACK if here else {})), ExitStack() as stack:
        try:
            import ray
        except ImportError:
            raise InputError("--ray needs Ray; install shortlist[ray]") from None
        if ray.is_initialized():
            raise InputError("this process is connected to Ray already; call ray.shutdown() first")
        if here:
            # Ray read its variable when it was first imported, which may have been earlier.
            stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        stack.callback(ray.shutdown)
        _connect(ray, address)
        try:
            yield ray
        except ray.exceptions.RayError as error:
            raise UnavailableError(f"the Ray job failed: {str(error)[-500:]}") from error


def _connect(ray: Any, address: str) -> None:
    local = {
        "num_cpus": usable_cores(),
        "num_gpus": 0,
        # Finding a TPU would make Ray ask Google's metadata address about it.
        "resources": {"TPU": 0},
        "object_store_memory": OBJECT_STORE_BYTES,
        "include_dashboard": False,
    }
    settings = local if address == "local" else {}
    # Even with the dashboard and usage reports off, Ray starts the dashboard's process, which asks
    # the clouds' metadata addresses where it is. No setting stops that.
    with patch("ray._private.node.Node.start_api_server"):
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **settings)
        except Exception as error:  # Ray raises the bare class.
            raise UnavailableError(f"cannot start or reach Ray at {address!r}: {error}") from error


def _map(ray: Any, function: Callable[[A], B], items: Iterable[A], /) -> Iterator[B]:
    """Ray runs a lost task again. Only results come back, so none can be written twice."""
    arguments = {"token": secrets.token_hex(), "function": [ray.put(function)]}
    limit = WINDOW_BYTES_PER_CORE * min(64, int(ray.cluster_resources().get("CPU", 1)))
    for window in _windows(map(ray.cloudpickle.dumps, items), limit):
        results = ray.data.from_arrow(window).map_batches(
            _apply, batch_size=None, batch_format="pyarrow", fn_kwargs=arguments
        )
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow"):
            for result in map(pickle.loads, batch["pickled"].to_pylist()):
                if isinstance(result, ShortlistError):
                    raise result
                yield result


def _windows(items: Iterable[bytes], limit: int) -> Iterator[list[Arrow]]:
    window, size = [], 0
    for item in items:
        window.append(_block([item]))
        size += len(item)
        if size >= limit:
            yield window
            window, size = [], 0
    if window:
        yield window


def _block(pickled: list[bytes]) -> Arrow:
    return pa.table({"pickled": pa.array(pickled, pa.large_binary())})


def _apply(batch: Arrow, token: str, function: list[Any]) -> Arrow:
    import ray

    if token not in _opened:
        _opened.clear()
        _opened[token] = ray.get(function[0])
    results = []
    for item in map(pickle.loads, batch["pickled"].to_pylist()):
        try:
            results.append(_opened[token](item))
        except ShortlistError as error:
            results.append(error)
    return _block([pickle.dumps(result) for result in results])
