"""What is on disk under the served path. Names come from here, and never from a request."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from shortlist.compiler.folders import is_model_folder
from shortlist.compiler.text import is_text_model
from shortlist.errors import ModelError
from shortlist.pipeline import PIPELINE_FILE
from shortlist.runtime.bundle import MANIFEST
from shortlist.server.repository.routing import NAME

_TRAINERS_FILES = (".cbm", ".json", ".txt", ".ubj", ".onnx")
_READ_BITS = 0o444
"""The others change when a new bundle shares a file with an old one."""


@dataclass(frozen=True)
class Snapshot:
    """A file or folder at one moment. Two snapshots are equal if nothing in it changed between."""

    path: Path
    stamp: str
    """A digest of the names, sizes and times of its files."""

    @classmethod
    def of(cls, path: Path) -> "Snapshot":
        facts = []
        # Whatever is unreadable, or vanishes meanwhile, shows as an error when it is loaded.
        with suppress(OSError):
            for file in [path] if path.is_file() else sorted(path.rglob("[!.]*")):
                if file.is_file():
                    s = file.stat()
                    facts.append((file, s.st_ino, s.st_mode & _READ_BITS, s.st_size, s.st_mtime_ns))
        return cls(path, hashlib.blake2b(repr(facts).encode(), digest_size=16).hexdigest())


@dataclass(frozen=True)
class Listing:
    """One model's folder."""

    versions: Mapping[str, Path] = field(default_factory=dict)
    files: Mapping[str, Path] = field(default_factory=dict)
    """What lies beside the versions, such as its routing file."""


def is_lone_model(path: Path) -> bool:
    whole = (path / MANIFEST).exists() or is_model_folder(path) or is_text_model(path)
    return whole or path.is_file()


def scan(path: Path) -> dict[str, Listing]:
    """The models by name. A lone file or bundle is version 1 of the model named like it."""
    if path.is_file():
        return {path.stem: Listing({"1": path})}
    if is_lone_model(path):
        folder = Path(os.path.normpath(path.absolute()))
        if folder.name.isdigit():
            return {folder.parent.name: Listing({folder.name: path})}
        return {folder.name: Listing({"1": path})}
    if (path / PIPELINE_FILE).exists():
        raise ModelError(f"{path} is a pipeline; serve the repository that holds it and its models")
    return {name: _listing(folder) for name, folder in _folders(_visible(path)).items()}


def loose_models(path: Path) -> list[Path]:
    """Bundles and trainers' files above the level of versions, where a repository has none."""
    entries = _visible(path)
    for folder in _folders(entries).values():
        with suppress(OSError):
            entries += _visible(folder)
    files = [entry for entry in entries if entry.is_file() and entry.suffix in _TRAINERS_FILES]
    return [file.parent if file.name == MANIFEST else file for file in files]


def _listing(folder: Path) -> Listing:
    """A folder that cannot be read counts as empty, and so does a bundle out of its place."""
    with suppress(OSError):
        if not is_lone_model(folder):
            entries = _visible(folder)
            return Listing(_folders(entries), {entry.name: entry for entry in entries})
    return Listing()


def _folders(entries: list[Path]) -> dict[str, Path]:
    return {f.name: f for f in entries if re.fullmatch(NAME, f.name) and f.is_dir()}


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
