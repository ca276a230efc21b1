"""Finds the files that a path, folder or glob stands for, and the format of each."""

import glob
import logging
import re
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from shortlist.errors import InputError, preview
from shortlist.files.chunks import OpenFile, reading
from shortlist.files.formats.csv import open_delimited
from shortlist.files.formats.jsonl import open_jsonlines
from shortlist.files.formats.libsvm import open_svmlight
from shortlist.files.formats.parquet import open_arrow, open_parquet
from shortlist.files.lines import head, plain_suffix
from shortlist.files.options import Format, Options

SUFFIXES: dict[str, Format] = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather"), "arrow"),
    ".csv": "csv",
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight", ".letor"), "libsvm"),
}
_COMPANIONS = (".cd", ".query", ".group", ".crc", ".md")
_HIDDEN = (".", "_", "README")
_TABLE_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json": "an Iceberg table",
}
"""Such a folder keeps deleted and replaced files, and only its log says which ones count."""
_SPARSE = re.compile(r"^ *[-+.\deE]+[ \t]+(qid:\S+[ \t]+)?\d+:[^\s:]+([ ]|\t\d+:|\r?$)", re.M)


def find_files(path: Path) -> list[Path]:
    """In natural order, so that part-2 comes before part-10."""
    with reading(path):
        if path.is_file():
            return [path]
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a pipe or a device; save the data to a file first")
        matches = [path] if path.is_dir() else _matches(path)
        found = {file for match in matches for file in _inside(match)}
        _refuse_logged_tables(found)
        # Spark and Hive leave one for each task that had no rows.
        empty = {file for file in found if not file.stat().st_size}
    if not found:
        raise InputError(f"found no data file at {path}; give a local file, a folder or a glob")
    if empty and empty != found:
        names = preview(sorted(file.name for file in empty))
        logging.getLogger(__name__).warning(f"{path}: skipping the empty files {names}")
        found -= empty
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(24), str(file)))


def _matches(pattern: Path) -> list[Path]:
    """A wildcard skips what a folder does, unless it spells the name's start, as `_e*` does."""
    spelled = [part for part in pattern.parts if part.startswith(_HIDDEN)]

    def skipped(name: str) -> bool:
        return name.startswith(_HIDDEN) and not any(fnmatchcase(name, part) for part in spelled)

    matches = map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    return [match for match in matches if not any(map(skipped, match.parts))]


def _refuse_logged_tables(files: set[Path]) -> None:
    folders = {folder.resolve() for folder in {file.parent for file in files}}
    for folder in folders.union(*(inner.parents for inner in folders)):
        for log, kind in _TABLE_LOGS.items():
            if any(folder.glob(log)):
                raise InputError(
                    f"{folder} is {kind}, whose files also hold deleted and replaced rows; "
                    "export its current rows to Parquet, and give that"
                )


def _inside(path: Path) -> list[Path]:
    """The data files, without the markers that Spark and its kin leave."""
    if not path.is_dir():
        return [] if path.suffix.lower() in _COMPANIONS or path.name == "_SUCCESS" else [path]
    children = (c for c in path.iterdir() if not c.name.startswith(_HIDDEN))
    return [file for child in children for file in _inside(child)]


def partitions(file: Path, root: Path) -> dict[str, str | None]:
    """The columns that `day=2024-01-31/` folders below `root` stand for."""
    shared = next(
        (i for i, (a, b) in enumerate(zip(file.parts, root.parts, strict=False)) if a != b),
        len(root.parts),
    )
    pairs = (folder.split("=", 1) for folder in file.parts[shared:-1] if "=" in folder)
    return {k: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def open_file(path: Path, options: Options) -> OpenFile:
    match options.format or SUFFIXES.get(plain_suffix(path)) or _by_content(path, options):
        case "parquet":
            return open_parquet(path)
        case "arrow":
            return open_arrow(path)
        case "jsonl":
            return open_jsonlines(path, options)
        case "libsvm":
            return open_svmlight(path, options)
        case "tsv":
            return open_delimited(path, options, "\t")
        case _:
            return open_delimited(path, options, ",")


def _by_content(path: Path, options: Options) -> Format:
    with reading(path), path.open("rb") as file:
        magic = file.read(6)
        file.seek(max(0, path.stat().st_size - 4))
        encrypted = magic[:4] == file.read() == b"PARE"
    if encrypted or magic.startswith((b"PAR1", b"ARROW1")):
        return "arrow" if magic == b"ARROW1" else "parquet"
    if plain_suffix(path) in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook; save the sheet as CSV")
    text = head(path, options.encoding)
    if text.lstrip().startswith(("{", "[")):
        return "jsonl"
    return "libsvm" if _SPARSE.search(text) else "tsv" if "\t" in text else "csv"
