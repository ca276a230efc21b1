"""Scores with a compiled network: its cached tensors, its graphs and its kernel."""

from functools import cached_property

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.frame import Array
from shortlist.runtime.bundle import Bundle, parse
from shortlist.runtime.engine import Batch, Cached, StoredScope
from shortlist.runtime.network.input_readers import InputReader, repeated, uniform
from shortlist.runtime.network.kernel.linearity import is_linear
from shortlist.runtime.network.kernel.program import INDICES_ARRAY
from shortlist.runtime.network.settings import NetworkSettings, index_name, table_name
from shortlist.runtime.network.stage_runner import StageRunner

_ITEM_ROWS, _USER_ROWS = index_name("item"), index_name("user")


class NetworkEngine:
    def __init__(self, bundle: Bundle) -> None:
        self._settings = settings = parse(
            NetworkSettings, bundle.settings, "the network's settings"
        )
        self._arrays = bundle.arrays
        self.mixes_rows = settings.mixes_rows
        """Whether a score depends on the other candidates, so that a request must stay whole."""
        feeds = [
            InputReader(spec, settings.limits.get(spec.name), spec.name in settings.no_nulls)
            for spec in bundle.schema.inputs
        ]
        self._online = StageRunner(bundle, settings.online, feeds)
        self._mixed = settings.mixed and StageRunner(bundle, settings.mixed, feeds)
        self._offline = {
            scope: StageRunner(bundle, stage, feeds) for scope, stage in settings.offline.items()
        }
        self._tables = {
            scope: [(tensor, table_name(scope, tensor)) for tensor in stage.outputs]
            for scope, stage in settings.offline.items()
        }
        self._context = [feed for feed in self._online.feeds if feed.spec.scope == "context"]
        self._candidate = [feed for feed in self._online.feeds if feed.spec.scope == "candidate"]
        _ = self._online.call

    def run(self, batch: Batch) -> Array:
        rows, runner = batch.rows, self._online
        if self._settings.scattered and batch.candidates.names is None:
            _require_order(self._settings.scattered, batch)
        each = {feed.name: repeated(feed.read(batch), rows) for feed in self._candidate}
        shared = {feed.name: _once(feed.read(batch)) for feed in self._context}
        once: dict[str, Array] = {}
        if "item" in self._offline:
            each[_ITEM_ROWS] = self._gather("item", batch.item or self._items(batch), once)
        if "user" in self._offline:
            shared[_USER_ROWS] = self._gather("user", batch.user or self._users(batch), once)
        if all(len(values) == 1 for values in shared.values()):
            once |= shared
        elif self._mixed:
            runner = self._mixed
            each |= {name: repeated(values, rows) for name, values in shared.items()}
        else:
            raise InputError(
                "the network was exported to take one user and context per call, found several; "
                "give those inputs once, in context"
            )
        stage = runner.stage
        outputs = runner.run(stage.raw if batch.raw else stage.outputs, rows, each, once)
        scores = outputs[0] if len(outputs) == 1 else np.concatenate(outputs, axis=1)
        if scores.dtype.kind != "f":
            scores = scores.astype(np.float64)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def encode(self, scope: StoredScope, profiles: Batch) -> dict[str, Array]:
        runner = self._offline.get(scope)
        if runner is None:
            return {}
        columns = {feed.name: feed.read(profiles) for feed in runner.feeds}
        return self._encode(scope, columns, profiles.rows)

    @cached_property
    def is_linear(self) -> bool:
        """Whether the one raw output is linear in the stored item tensors, as two towers' is."""
        stage = self._settings.online
        if len(stage.kernels) != 1 or stage.file or self.mixes_rows or len(stage.raw) != 1:
            return False
        (kernel,), tables = stage.kernels, {name for _, name in self._tables.get("item", ())}
        if kernel.int8:
            return False
        column, width = kernel.results[stage.raw[0]]
        own = {source.name for source in kernel.sources if source.per_candidate}
        indices = self._arrays[INDICES_ARRAY].values
        return width == 1 and own <= tables and is_linear(kernel.floats, indices, column)

    def describe(self) -> dict[str, str]:
        return dict(self._settings.facts)

    def _encode(self, scope: StoredScope, columns: dict[str, Array], rows: int) -> dict[str, Array]:
        runner = self._offline[scope]
        each = {name: repeated(values, rows) for name, values in columns.items()}
        names = runner.stage.outputs
        return dict(zip(names, runner.run(names, rows, each, {}), strict=True))

    def _items(self, batch: Batch) -> Cached:
        return Cached(self.encode("item", batch), np.arange(batch.rows))

    def _users(self, batch: Batch) -> Cached:
        """A profile that came with the request. As columns, it may differ from row to row."""
        columns = {feed.name: _once(feed.read(batch)) for feed in self._offline["user"].feeds}
        rows = max(map(len, columns.values()))
        return Cached(self._encode("user", columns, rows), np.arange(rows))

    def _gather(self, scope: StoredScope, cached: Cached, once: dict[str, Array]) -> Array:
        """The graph reads the tables in place, so a row is copied once, into its own arena."""
        for tensor, name in self._tables[scope]:
            once[name] = cached.tensors[tensor]
        return cached.rows


def _require_order(scattered: str, batch: Batch) -> None:
    """The packed matrix that the source took has the right width, but another order."""
    names = batch.binding.candidates
    if scattered in names and len(names) > 1:
        raise InputError(
            f"the columns of {scattered!r} lie on both sides of a range, so a bare matrix has no "
            f"one order; give {preview(names)} by name"
        )


def _once(values: Array) -> Array:
    return values[:1] if len(values) > 1 and uniform(values) else values
