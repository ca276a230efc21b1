"""What is on disk under the served path. Names come from here, and never from a request."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shortlist.errors import ModelError, preview
from shortlist.pipeline import PIPELINE_FILE
from shortlist.runtime.bundle import MANIFEST
from shortlist.server.repository.routing import NAME, ROUTING_FILE

_BESIDE_A_MODEL = (".data", ".onnx_data", ".md", ".sha256", ".log", ".dvc")
"""ONNX's external weights, and notes."""
_TRAINERS_FILES = (".cbm", ".json", ".txt", ".ubj", ".onnx")

Stamp = tuple[tuple[str, int, int, int, int], ...]
"""Of each file. Empty if nothing is there."""


@dataclass(frozen=True)
class Snapshot:
    """A file or folder as it was at one time. It differs from itself once anything in it does."""

    path: Path
    stamp: Stamp

    @classmethod
    def of(cls, path: Path) -> "Snapshot":
        facts = []
        # Whatever is unreadable, or vanishes meanwhile, shows as an error when it is loaded.
        with suppress(OSError):
            for file in [path] if path.is_file() else sorted(path.rglob("[!.]*")):
                if file.is_file():
                    facts.append((str(file), file.stat()))
        stamp = tuple((name, s.st_ino, s.st_mode, s.st_size, s.st_mtime_ns) for name, s in facts)
        return cls(path, stamp)

    def content(self) -> Path:
        """The bundle's folder, the pipeline's file or the trainer's file."""
        path = self.path
        if not path.is_dir() or (path / MANIFEST).exists():
            return path
        if (path / PIPELINE_FILE).exists():
            return path / PIPELINE_FILE
        files = [file for file in _visible(path) if file.suffix not in _BESIDE_A_MODEL]
        if len(files) != 1:
            raise ModelError(
                f"expected a bundle with its {MANIFEST}, a {PIPELINE_FILE} or one trainer's file "
                f"in {path}, found {preview(file.name for file in files) or 'nothing'}"
            )
        return files[0]


@dataclass(frozen=True)
class Listing:
    """One model's folder."""

    versions: Mapping[str, Path]
    routing: Path | None = None
    """Where a routing file would be."""


def scan(path: Path) -> dict[str, Listing]:
    """The models by name. A lone file or bundle is version 1 of the model named like it."""
    if path.is_file():
        return {path.stem: Listing({"1": path})}
    if (path / MANIFEST).exists():
        folder = Path(os.path.normpath(path.absolute()))
        if folder.name.isdigit():
            return {folder.parent.name: Listing({folder.name: path})}
        return {folder.name: Listing({"1": path})}
    if (path / PIPELINE_FILE).exists():
        raise ModelError(f"{path} is a pipeline; serve the repository that holds it and its models")
    folders = {name: f for name, f in _folders(path).items() if os.access(f, os.R_OK | os.X_OK)}
    return {
        name: Listing(_folders(folder), folder / ROUTING_FILE)
        for name, folder in folders.items()
        if not (folder / MANIFEST).exists()
    }


def loose_models(path: Path) -> list[Path]:
    """Bundles and trainers' files above the level of versions, where a repository has none."""
    entries = [entry for folder in (path, *_folders(path).values()) for entry in _visible(folder)]
    files = [entry for entry in entries if entry.is_file() and entry.suffix in _TRAINERS_FILES]
    return [file.parent if file.name == MANIFEST else file for file in files]


def _folders(parent: Path) -> dict[str, Path]:
    return {f.name: f for f in _visible(parent) if re.fullmatch(NAME, f.name) and f.is_dir()}


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
