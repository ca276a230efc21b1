"""Reads and writes a bundle's manifest and the files that it lists."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import StringConstraints, TypeAdapter, ValidationError

from shortlist.errors import ModelError
from shortlist.runtime.bundle.arrays import FOLDER, MappedArray, open_arrays, write_arrays
from shortlist.runtime.bundle.sections import SectionLayout, damaged
from shortlist.runtime.bundle.sharing import copy_file, link_equal
from shortlist.schema import Schema

FORMAT = 2
"""It only adds fields to format 1, so one reader opens both."""
MANIFEST = "manifest.json"

FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]
T = TypeVar("T")


@dataclass(frozen=True)
class Bundle:
    kind: str
    """One of `kinds.ENGINES`."""
    schema: Schema
    settings: Mapping[str, Any]
    """JSON that the engine of this kind reads."""
    files: Mapping[str, bytes]
    """Data that is read into memory, by file name. A reader passes over names it does not know."""
    tables: Mapping[str, Any] = field(default_factory=dict)
    """JSON that describes each id table. Those stay on disk, under `folder`."""
    provenance: Mapping[str, str] = field(default_factory=dict)
    """Where the model came from, for people to read."""
    folder: Path | None = None
    arrays: Mapping[str, MappedArray] = field(default_factory=dict)
    """Data that is too large to read, such as embedding tables, by any name."""


@dataclass(frozen=True)
class _Manifest:
    kind: str
    schema: Schema
    settings: dict[str, Any]
    files: dict[FileName, str]
    tables: dict[FileName, Any]
    provenance: dict[str, str]
    arrays: dict[str, SectionLayout] = field(default_factory=dict)


def parse(shape: type[T], data: object, place: str) -> T:
    """Check JSON from a bundle against the dataclass that it stands for."""
    try:
        return TypeAdapter(shape).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise ModelError(f"{place}: {where}: {first['msg']}; compile the model again") from None


def write_bundle(bundle: Bundle, folder: Path) -> None:
    """Write into a folder from `staged`, beside any id tables that are there already."""
    for name, data in bundle.files.items():
        (folder / name).write_bytes(data)
    manifest = _Manifest(
        bundle.kind,
        bundle.schema,
        dict(bundle.settings),
        {name: _digest(data) for name, data in bundle.files.items()},
        dict(bundle.tables),
        dict(bundle.provenance),
        write_arrays(bundle.arrays, folder),
    )
    body = {"format": FORMAT, **TypeAdapter(_Manifest).dump_python(manifest, mode="json")}
    (folder / MANIFEST).write_text(json.dumps({**body, "checksum": _seal(body)}, indent=1))


def read_bundle(folder: Path) -> Bundle:
    manifest = _read_manifest(folder / MANIFEST)
    files = {name: _read(folder / name) for name in manifest.files}
    for name, data in files.items():
        if _digest(data) != manifest.files[name]:
            raise damaged(folder / name, "its checksum differs from the manifest's")
    return Bundle(
        manifest.kind,
        manifest.schema,
        manifest.settings,
        files,
        manifest.tables,
        manifest.provenance,
        folder,
        open_arrays(manifest.arrays, folder),
    )


def copy_bundle(source: Path, target: Path, copies: Sequence[Path] = ()) -> None:
    """Copy a bundle into a new folder, which no write into `source` can reach.

    It shares the large files that it has in common with the bundles in `copies`.
    """
    manifest = _read_manifest(source / MANIFEST)
    target.mkdir(0o700, parents=True)
    for name in (MANIFEST, *manifest.files):
        copy_file(source / name, target / name)
    for folder in (*manifest.tables, *[FOLDER] * bool(manifest.arrays)):
        (target / folder).mkdir()
        for file in (source / folder).iterdir():
            place = Path(folder, file.name)
            if not link_equal(file, (copy / place for copy in copies), target / place):
                copy_file(file, target / place)


def _read_manifest(path: Path) -> _Manifest:
    try:
        if not path.exists():
            raise ModelError(
                f"{path.parent} is not a bundle: it has no {MANIFEST}; give a model's file, or the "
                "folder that `shortlist compile` wrote"
            )
        body = json.loads(_read(path))
        version, checksum = body["format"], body.pop("checksum")
    except OSError as error:
        raise ModelError(f"cannot open {path.parent}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged(path, "it is not a Shortlist manifest") from None
    if version not in range(1, FORMAT + 1):
        raise ModelError(
            f"{path}: expected bundle format 1 to {FORMAT}, found {version!r}; upgrade Shortlist"
        )
    if checksum != _seal(body):
        raise damaged(path, "its checksum does not match")
    return parse(_Manifest, body, str(path))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}; copy the whole bundle") from None


def _seal(body: Mapping[str, Any]) -> str:
    return _digest(json.dumps(body, sort_keys=True).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
