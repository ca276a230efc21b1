"""Turns a folder into a version that is fit to serve: opened, verified and warmed."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from shortlist.errors import InputError, ModelError
from shortlist.inputs.synthetic import synthetic_request
from shortlist.pipeline import PIPELINE_FILE, Pipeline, read_pipeline
from shortlist.results import Scorer
from shortlist.runtime.bundle import read_bundle
from shortlist.runtime.model import Model
from shortlist.schema import Description
from shortlist.server.admission.costs import Costs
from shortlist.server.repository.catalog import Catalog, Version
from shortlist.server.repository.compiling import Compiled
from shortlist.server.repository.listing import Snapshot
from shortlist.server.telemetry import logs
from shortlist.server.telemetry.meters import Meter

_WARM_ROWS = (1, 16, 128)
_WARM_SECONDS = 0.02


class Loader:
    """`check` refuses a scorer whose inputs clash with the live features."""

    def __init__(self, _: object, work: Path, check: Callable[[Scorer], None]) -> None:
        self._compiled, self._check = Compiled(work), check

    def open(self, source: Snapshot, *, urgent: bool) -> Model | Pipeline:
        path = source.content()
        if path.name == PIPELINE_FILE:
            return read_pipeline(path)
        if not path.is_dir():
            return Model(read_bundle(self._compiled.bundle(source, path, urgent=urgent)))
        bundle = read_bundle(path)
        if not bundle.tables:
            return Model(bundle)
        copy = self._compiled.tables(source, path, bundle.tables)
        try:
            model = Model(replace(bundle, folder=copy))
            model.verify()
        except ModelError as error:
            raise ModelError(str(error).replace(str(copy), str(path))) from None
        return model

    def prepare(
        self, model: str, name: str, source: Snapshot, content: Model | Pipeline, catalog: Catalog
    ) -> Version:
        version = Version(model, name, source, content, Meter(model, name))
        try:
            scorer = catalog.scorer(version)
            self._check(scorer)
            version.costs = _warm(scorer, catalog.describe(version, max(_WARM_ROWS), 1))
            if Snapshot.of(source.path) != source:
                raise ModelError(f"{source.path} changed while it was read")
        except BaseException:
            version.meter.close()
            raise
        return version

    def retire(self, version: Version) -> None:
        """Its memory goes when the last request that holds it ends."""
        version.meter.close()
        self.discard(version.source)

    def discard(self, source: Snapshot) -> None:
        self._compiled.discard(source)


def _warm(scorer: Scorer, description: Description) -> Costs:
    """Run made-up requests, so that no caller pays for a first use, and note what they cost."""
    measured = {}
    for rows in _WARM_ROWS:
        request = synthetic_request(description, rows)
        try:
            scorer.evaluate(request)
        except InputError as error:
            # A schema cannot state every rule that a network's inputs must follow.
            logs.warning("warm_up_refused", model=description.name, reason=str(error))
            break
        start = time.thread_time()
        scorer.evaluate(request)
        measured[rows] = max(time.thread_time() - start, 1e-6)
        if measured[rows] > _WARM_SECONDS:
            break
    return Costs(measured)
