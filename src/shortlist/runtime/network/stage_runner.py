"""Runs one stage of a bundle, a bounded number of rows at a time."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from shortlist.errors import InputError, ModelError, preview
from shortlist.inputs.frame import Array
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.network.input_readers import InputReader
from shortlist.runtime.network.sessions import FAILURES, Run, open_session, summary
from shortlist.runtime.network.settings import LENGTH, ROWS, Stage

StageCall = Callable[[Sequence[str], int, dict[str, Array]], list[Array]]
"""From the names of outputs, the number of rows and the inputs, to those outputs."""


class StageRunner:
    def __init__(self, bundle: Bundle, stage: Stage, feeds: Sequence[InputReader]) -> None:
        self.stage = stage
        self.inputs = frozenset(stage.inputs)
        self.feeds = [feed for feed in feeds if feed.name in self.inputs]
        self._any_length = [feed.name for feed in self.feeds if -1 in feed.spec.shape]
        self._bundle = bundle
        self._arrays = {name: bundle.arrays[name] for name in self.inputs if name in bundle.arrays}

    @cached_property
    def call(self) -> StageCall:
        """Made on first use: most servers never run an offline stage."""
        bundle, stage = self._bundle, self.stage
        graph = None if stage.file is None else open_session(bundle.files[stage.file])
        if stage.kernels:
            return _with_kernels(bundle, stage, graph)
        if graph is None:
            raise ModelError("a stage of the network has no graph; compile the model again")
        if stage.attention is None:
            return lambda outputs, _, feed: graph(outputs, feed)
        from shortlist.runtime.network.attention_format1.runner import AttentionKernel

        weights = AttentionKernel(stage.attention.program, bundle.files[stage.attention.file]).run
        return lambda outputs, rows, feed: graph(outputs, feed | weights(rows, feed))

    @cached_property
    def _tables(self) -> dict[str, Array]:
        """Checked whole on first use, because the graph chooses which rows it reads."""
        for array in self._arrays.values():
            array.check_all()
        return {name: array.values for name, array in self._arrays.items()}

    def run(
        self, outputs: Sequence[str], rows: int, each: dict[str, Array], once: dict[str, Array]
    ) -> list[Array]:
        """`each` holds the inputs that have a row per candidate, and `once` the others."""
        chunk = self.stage.chunk
        if chunk is not None and self._any_length:
            longest = max(max((each | once)[name].shape[1:]) for name in self._any_length)
            chunk = max(1, chunk * LENGTH // max(longest, LENGTH))
        try:
            if chunk is None or rows <= chunk:
                return self._call(outputs, rows, each, once)
            step = -(-rows // -(-rows // chunk))
            pieces = [
                self._between(outputs, start, min(start + step, rows), each, once)
                for start in range(0, rows, step)
            ]
        except FAILURES as error:
            raise self._refusal(error, rows, chunk or rows, each, once) from None
        return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]

    def _call(
        self, outputs: Sequence[str], rows: int, each: dict[str, Array], once: dict[str, Array]
    ) -> list[Array]:
        feed = each | once | self._tables
        if ROWS in self.inputs:
            feed[ROWS] = np.array([rows])
        return [values.reshape(rows, -1) for values in self.call(outputs, rows, feed)]

    def _between(
        self,
        outputs: Sequence[str],
        start: int,
        stop: int,
        each: Mapping[str, Array],
        once: dict[str, Array],
    ) -> list[Array]:
        part = {name: values[start:stop] for name, values in each.items()}
        return self._call(outputs, stop - start, part, once)

    def _refusal(
        self,
        error: Exception,
        rows: int,
        chunk: int,
        each: dict[str, Array],
        once: dict[str, Array],
    ) -> InputError:
        """Find the first row that fails, by halving. An id that the graph computes ends here."""
        start, stop = 0, rows
        while stop - start > 1:
            middle = start + min((stop - start) // 2, chunk)
            try:
                self._between(self.stage.outputs, start, middle, each, once)
                start = middle
            except FAILURES:
                stop = middle
        names = [feed.spec.name for feed in self.feeds]
        return InputError(
            f"the network fails on the values of {preview(names, 20)}: {summary(error)}",
            start,
            names[0] if len(names) == 1 else None,
        )


def _with_kernels(bundle: Bundle, stage: Stage, graph: Run | None) -> StageCall:
    # A network that runs whole does without LLVM.
    from shortlist.runtime.network.kernel.runner import NetworkKernel

    kernels = [(NetworkKernel(bundle, kernel), list(kernel.results)) for kernel in stage.kernels]
    if graph is None and len(kernels) == 1:
        return kernels[0][0].run

    def call(outputs: Sequence[str], rows: int, feed: dict[str, Array]) -> list[Array]:
        for kernel, names in kernels:
            feed.update(zip(names, kernel.run(names, rows, feed), strict=True))
        if graph is None:
            return [feed[name] for name in outputs]
        return graph(outputs, {name: feed[name] for name in stage.graph_inputs})

    return call
