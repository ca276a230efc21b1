"""Opens onnxruntime the way a ranking worker needs it."""

import os
from collections.abc import Callable, Mapping, Sequence

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as _state

from shortlist.errors import ModelError
from shortlist.inputs.frame import Array

onnxruntime.disable_telemetry_events()

Run = Callable[[Sequence[str], Mapping[str, Array]], list[Array]]

# onnxruntime's errors share no base class.
FAILURES: tuple[type[Exception], ...] = (
    RuntimeError,
    *(kind for kind in vars(_state).values() if isinstance(kind, type) and Exception in kind.mro()),
)


def open_session(graph: bytes | str, optimize: bool = True) -> Run:
    """One thread, because workers are the unit of parallelism. No log, because errors raise.

    `graph` is a serialised model, or the path of one.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # A memory pattern is kept for each batch size ever seen.
    options.enable_mem_pattern = False
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(
            graph, options, ["CPUExecutionProvider"], enable_fallback=0
        )
    except FAILURES as error:
        raise ModelError(
            f"onnxruntime cannot load the network: {summary(error)}; export it again"
        ) from None
    run: Run = session.run
    return run


def summary(error: BaseException) -> str:
    return " ".join(str(error).split())[:500]
