"""The bundle: a folder of plain data under a versioned, checksummed manifest."""

import hashlib
import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import StringConstraints, TypeAdapter, ValidationError

from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.schema import Schema

FORMAT = 1
MANIFEST = "manifest.json"
_TABLE_SUFFIXES = (".bin", ".sums")

Kind = Literal["trees", "network"]
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]
T = TypeVar("T")


@dataclass(frozen=True)
class Bundle:
    kind: Kind
    schema: Schema
    settings: Mapping[str, Any]
    """JSON that the engine of this kind reads."""
    files: Mapping[str, bytes]
    """The engine's data, by file name."""
    tables: Mapping[str, Any] = field(default_factory=dict)
    """JSON that describes each id table. Those stay on disk, under `folder`."""
    provenance: Mapping[str, str] = field(default_factory=dict)
    """Where the model came from, for people to read."""
    folder: Path | None = None


@dataclass(frozen=True)
class _Manifest:
    kind: Kind
    schema: Schema
    settings: dict[str, Any]
    files: dict[FileName, str]
    tables: dict[FileName, Any]
    provenance: dict[str, str]


def parse(shape: type[T], data: object, place: str) -> T:
    """Check JSON from a bundle against the dataclass that it stands for."""
    try:
        return TypeAdapter(shape).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise ModelError(f"{place}: {where}: {first['msg']}; compile the model again") from None


def pack_arrays(arrays: Mapping[str, Array]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack_arrays(data: bytes) -> dict[str, Array]:
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        return dict(archive)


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
    )


def damaged(path: Path, why: str) -> ModelError:
    return ModelError(f"{path} is truncated or corrupt: {why}; copy or compile the bundle again")


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A hidden folder that becomes `target` if the block succeeds, and vanishes if it does not."""
    target = target.resolve()
    try:
        _check_replaceable(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as work:
            new, old = Path(work, "new"), Path(work, "old")
            new.mkdir()
            yield new
            _flush(new)
            _check_replaceable(target)
            if target.exists():
                target.rename(old)
            try:
                new.rename(target)
            except BaseException:
                if old.exists():
                    shutil.move(old, target)
                raise
    except OSError as error:
        raise ModelError(f"cannot write the bundle {target}: {error}") from error


def _check_replaceable(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and _holds_only_a_bundle(folder)):
        raise ModelError(f"{folder} exists and holds more than a bundle; choose a new folder")


def _holds_only_a_bundle(folder: Path) -> bool:
    entries = {entry.relative_to(folder) for entry in folder.rglob("*")}
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        own = {Path(name) for name in (MANIFEST, *manifest["files"], *manifest["tables"])}
    except (OSError, ValueError, KeyError, TypeError):
        return not entries
    return {"format", "checksum"} <= manifest.keys() and all(
        entry.parent in own and entry.suffix in _TABLE_SUFFIXES for entry in entries - own
    )


def _flush(folder: Path) -> None:
    for path in [*folder.rglob("*"), folder]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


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
    if version != FORMAT:
        raise ModelError(
            f"{path}: expected bundle format {FORMAT}, found {version!r}; upgrade Shortlist"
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
