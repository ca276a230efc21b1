"""Writes the kernels of an online stage, each with the graph that runs before it."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
import onnx_ir as ir

from shortlist.compiler.network.emit.graph_writer import GraphWriter
from shortlist.compiler.network.emit.term_emitter import TermEmitter
from shortlist.compiler.network.kernel.lowering import lower
from shortlist.compiler.network.kernel.matrices import ByteRange
from shortlist.compiler.network.kernel.region import KernelRegion
from shortlist.compiler.network.kernel.storage import KernelData, KernelSources
from shortlist.compiler.network.passes.choose_cached import CachedTensor
from shortlist.compiler.network.terms.term import Term
from shortlist.runtime.network.kernel.program import KernelSettings


class KernelWriter:
    def __init__(
        self,
        source: ir.Model,
        tables: Sequence[CachedTensor],
        grids: Mapping[Term, ByteRange],
        data: KernelData,
    ) -> None:
        self._source, self._tables, self._grids, self._data = source, tables, grids, data
        self.kernels: list[KernelSettings] = []
        self.files: dict[str, bytes] = {}
        self.given: dict[Term, str] = {}
        """What is computed so far, as a float32 matrix with a row for each candidate."""
        self.inputs: set[str] = set()
        self.widest = 1
        """The most elements that a candidate has in a tensor outside the kernels."""

    def add(self, region: KernelRegion, stage: str) -> None:
        name = f"{stage}-{len(self.kernels)}"
        sources = KernelSources(self._tables, region.by_row, self.given, name)
        floats, int8 = lower(region, sources, self._data, {}), None
        if region.terms.keys() & self._grids:
            int8 = lower(region, sources, self._data, self._grids)
        file = f"{name}.onnx" if sources.computed else None
        inputs = self._write_graph(file, region, sources.computed) if file else ()
        results = {term: f"shortlist:{name}:result:{at}" for at, term in enumerate(region.results)}
        firsts = accumulate((term.size for term in results), initial=0)
        places = {results[t]: (first, t.size) for t, first in zip(results, firsts, strict=False)}
        computed, read = tuple(sources.computed.values()), tuple(sources.numbers)
        self.kernels.append(KernelSettings(file, inputs, computed, read, places, floats, int8))
        self.inputs.update(inputs, *((s.name, s.rows or s.name) for s in read))
        self.widest = max(self.widest, floats.columns)
        for term, output in sources.computed.items():
            if term.dtype == np.float32 and term.varies & region.by_row:
                self.given[term] = output
        self.given |= results

    def _write_graph(
        self, file: str, region: KernelRegion, outputs: Mapping[Term, str]
    ) -> tuple[str, ...]:
        writer = GraphWriter(self._source)
        emitter = TermEmitter(writer, list(outputs), self._tables, region.by_row, self.given)
        for term, output in outputs.items():
            made = emitter.side_by_side([term]).name
            if term.dtype != np.float32:
                made = writer.node("Cast", made, to=int(ir.DataType.FLOAT))
            writer.output(made, output)
        self.files[file] = writer.finish()
        self.widest = max(self.widest, emitter.tensors.widest)
        return writer.inputs
