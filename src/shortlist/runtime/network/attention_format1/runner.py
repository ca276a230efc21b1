"""Computes attention weights in one kernel, between two onnxruntime calls."""

from collections.abc import Mapping

import numpy as np

from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.isa import chosen
from shortlist.runtime.kernels.jit import address, compiled
from shortlist.runtime.network.attention_format1.code import LANES, emit_attention, scratch_floats
from shortlist.runtime.network.attention_format1.program import AttentionProgram
from shortlist.runtime.network.sessions import open_session
from shortlist.runtime.network.settings import ATTENTION_OPERANDS, attention_name


class AttentionKernel:
    def __init__(self, program: AttentionProgram, graph: bytes) -> None:
        """`graph` gives the kernel's operands: a row per candidate, and one for the request."""
        self._call = compiled(emit_attention, program, features=chosen().features).call
        self._program, self._operands = program, open_session(graph)
        self._scratch = scratch_floats(program) + LANES
        self._names = [attention_name(at) for at in range(len(program.results))]

    def run(self, rows: int, feed: Mapping[str, Array]) -> dict[str, Array]:
        """The online graph's remaining inputs."""
        program = self._program
        own, shared = self._operands(ATTENTION_OPERANDS, feed)
        if (own.nbytes, shared.nbytes) != (
            4 * rows * program.row_floats,
            4 * program.shared_floats,
        ):
            raise ModelError("the attention kernel does not fit its graph; compile the model again")
        scratch = np.empty(self._scratch, np.float32)
        weights = np.empty((len(self._names), rows, program.positions), np.float32)
        aligned = (address(scratch) + 63) & -64
        self._call(address(own), rows, address(shared), aligned, address(weights))
        return dict(zip(self._names, weights, strict=True))
