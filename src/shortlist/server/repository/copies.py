"""The server's own copy of each version, made once for all workers by the one that leads.

Workers open only these. So no write to the repository reaches a version that is being served, and
a worker can restart while the repository is away.
"""

import errno
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from shortlist.compiler.folders import NAMES_FILE
from shortlist.compiler.names import read_names
from shortlist.errors import ModelError, UnavailableError
from shortlist.pipeline import PIPELINE_FILE
from shortlist.runtime.bundle import MANIFEST, copy_bundle, read_bundle
from shortlist.runtime.bundle.sharing import link_equal
from shortlist.schema import Schema
from shortlist.server.process.workspace import Workspace
from shortlist.server.repository.compiling import compile_apart
from shortlist.server.repository.jobs import BackgroundJob, Jobs
from shortlist.server.repository.listing import Snapshot
from shortlist.server.repository.plan import Source
from shortlist.server.telemetry import logs
from shortlist.system.atomic import replacing
from shortlist.system.cores import give_way

NAMES = "names.json"
"""Beside a copied bundle, what `--names` calls its inputs."""
_BUNDLE, _INVENTORY = "bundle", "inventory"


class Copies:
    """Compiling has its own places among the jobs, so that no bundle waits for it."""

    def __init__(self, work: Workspace, names: str | None, ended: threading.Event) -> None:
        self._work, self._names = work, names
        self._copying, self._compiling = Jobs[Path](ended), Jobs[Path](ended)
        self._reading = Jobs[Schema](ended)
        self._kept: Collection[Source] = ()
        self._sharing = threading.Lock()
        self._held: dict[Source, Mapping[str, BinaryIO]] = {}

    def find(self, source: Source) -> Path | None:
        """The bundle's folder or the pipeline's file, if all of the copy is there."""
        place = self._work.folder / source.key
        with suppress(OSError):
            names = (place / _INVENTORY).read_text().splitlines()
            if all((place / name).exists() for name in names):
                return place / (PIPELINE_FILE if PIPELINE_FILE in names else _BUNDLE)
        return None

    def hold(self, source: Source) -> None:
        """Keep the copy's files open, so that it can be made again if they are deleted."""
        place = self._work.folder / source.key
        with suppress(OSError), ExitStack() as stack:
            names = (place / _INVENTORY).read_text().splitlines()
            files = {name: stack.enter_context((place / name).open("rb")) for name in names}
            self._held[source] = files
            stack.pop_all()

    def release(self, source: Source) -> None:
        for file in self._held.pop(source, {}).values():
            file.close()

    def is_pipeline(self, source: Source) -> bool:
        return (self._work.folder / source.key / PIPELINE_FILE).exists()

    def failure(self, source: Source) -> str:
        return self._copying.get(source).reason or self._compiling.get(source).reason

    def make(self, source: Source, most: int, *, urgent: bool, gently: bool) -> None:
        """Start on the copy, if that is due. Work done `gently` gives way to serving."""
        if self._copying.is_due(source) and self._compiling.is_due(source):
            work = partial(self._make, source, gently)
            if source not in self._held and _needs_compiling(source):
                self._compiling.start(source, work, most, urgent)
            else:
                # At the start one at a time, so that a table that versions share is written once.
                self._copying.start(source, work, most if gently else 1, urgent)

    def notice_losses(self, sources: Collection[Source]) -> None:
        """Something may have cleaned the temporary folder."""
        for source in sources:
            for jobs in self._copying, self._compiling:
                job = jobs.get(source)
                if job.result is not None and not job.running and self.find(source) is None:
                    logs.warning("copy_lost", model=source.model, version=source.version)
                    job.result, job.due = None, 0.0

    def keep_only(self, sources: Collection[Source], inspected: Collection[Source]) -> None:
        self._reading.keep_only(inspected)
        ended = self._copying.keep_only(sources) + self._compiling.keep_only(sources)
        if ended or sources != self._kept:
            self._kept = sources
            self.sweep(sources, "[!.]*/")

    def sweep(self, sources: Collection[Source], pattern: str = "*/") -> None:
        """Remove the other copies and, by default, the hidden folders of an earlier leader."""
        keys = {source.key for source in sources}
        for place in self._work.folder.glob(pattern):
            if place.name not in keys:
                shutil.rmtree(place, ignore_errors=True)

    def on_first_try(self) -> bool:
        return self._copying.on_first_try() or self._compiling.on_first_try()

    def schema(self, source: Source, most: int) -> BackgroundJob[Schema]:
        """Of a version that need not be loaded."""
        if self._reading.is_due(source):
            self._reading.start(source, partial(self._read_schema, source), most, False)
        return self._reading.get(source)

    def _read_schema(self, source: Source, job: BackgroundJob[Schema]) -> Schema:
        if not _needs_compiling(source):
            return read_bundle(source.snapshot.path).schema
        with tempfile.TemporaryDirectory(prefix=".", dir=self._work.folder) as folder:
            _compile(source, Path(folder, _BUNDLE), None, job.unwanted)
            return read_bundle(Path(folder, _BUNDLE)).schema

    def _make(self, source: Source, gently: bool, job: BackgroundJob[Path]) -> Path:
        place = self._work.folder / source.key
        if self.find(source) is not None:
            return place
        if gently:
            give_way()
        try:
            self._write(source, place, job)
        except OSError as error:
            inside = Path(error.filename or "").is_relative_to(source.snapshot.path)
            if inside and error.errno in (errno.ENOENT, errno.EACCES):
                raise ModelError(f"cannot read {error.filename}: {error.strerror}") from error
            what = f"{source.snapshot.path} to {self._work.folder}"
            raise ModelError(f"cannot copy {what}: {error.strerror or error}") from error
        return place

    def _write(self, source: Source, place: Path, job: BackgroundJob[Path]) -> None:
        self._work.claim()
        with ExitStack() as until_installed, replacing(place, durable=False) as new:
            new.mkdir()
            if held := self._held.get(source):
                _restore(held, new)
            else:
                _check_unchanged(source)
                try:
                    self._fetch(source, new, job)
                finally:
                    _check_unchanged(source)
            until_installed.enter_context(self._sharing)
            self._share(new)
            names = [str(file.relative_to(new)) for file in new.rglob("*") if file.is_file()]
            (new / _INVENTORY).write_text("\n".join(names))

    def _share(self, new: Path) -> None:
        """For what was compiled here, or copied at the same time as its equal."""
        others = list(self._work.folder.glob("[!.]*/"))
        for file in list(new.glob(f"{_BUNDLE}/*/*")):
            if file.stat().st_nlink == 1:
                link_equal(file, (other / file.relative_to(new) for other in others), file)

    def _fetch(self, source: Source, new: Path, job: BackgroundJob[Path]) -> None:
        path, names = source.snapshot.path, read_names(self._names)
        if (path / MANIFEST).exists():
            copy_bundle(path, new / _BUNDLE, list(self._work.folder.glob(f"[!.]*/{_BUNDLE}")))
            if names:
                (new / NAMES).write_text(json.dumps(names))
        elif (path / PIPELINE_FILE).exists():
            shutil.copyfile(path / PIPELINE_FILE, new / PIPELINE_FILE)
        else:
            _compile(source, new / _BUNDLE, names, job.unwanted)


def _compile(
    source: Source, bundle: Path, names: tuple[str, ...] | None, unwanted: threading.Event
) -> None:
    folder = source.snapshot.path
    if source.file and (folder / NAMES_FILE).exists():
        names = read_names(folder / NAMES_FILE)
    compile_apart(folder / source.file, bundle, names, unwanted)


def _restore(files: Mapping[str, BinaryIO], folder: Path) -> None:
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as target:
            file.seek(0)
            shutil.copyfileobj(file, target)


def _needs_compiling(source: Source) -> bool:
    path = source.snapshot.path
    return not any(os.access(path / name, os.F_OK) for name in (MANIFEST, PIPELINE_FILE))


def _check_unchanged(source: Source) -> None:
    if Snapshot.of(source.snapshot.path) != source.snapshot:
        raise UnavailableError(f"{source.snapshot.path} changed while it was read")
