"""`shortlist inspect`"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shortlist.cli._names import ColumnNames

if TYPE_CHECKING:
    from shortlist.runtime.model import Model

RUN = 6
"""Longer runs of like inputs are shown by their ends."""
_POSITIONS = {
    "leading": "the file does not give their number, so a matrix may have more than are listed",
    "unknown": "the file does not give their order, so they bind only by name; see --names",
}


def command(
    model: Annotated[Path, typer.Argument(help="A model's file or folder, or a bundle.")],
    names: ColumnNames = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    every_input: Annotated[bool, typer.Option("--all", help="List every input.")] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check every byte of the id tables.")
    ] = False,
) -> None:
    """Show a model's inputs, how it was compiled, its id tables and its size."""
    from shortlist.loading import load

    loaded = load(model, names=names)
    if verify:
        loaded.verify()
    facts = _facts(loaded)
    print(json.dumps(facts, indent=2) if as_json else "\n".join(_report(facts, every_input)))


def _facts(model: "Model") -> dict[str, Any]:
    keys = {"user": model.schema.user_key, "item": model.schema.item_key}
    tables = {
        f"{scope}s": {
            "key": asdict(key),
            "rows": table.count,
            "bytes": table.size,
            "bytes_per_row": table.layout.tensors.row_size,
            "tensors": {name: str(row) for name, row in table.layout.tensors.arrays.items()},
            "attributes": {name: str(row) for name, row in table.layout.attributes.arrays.items()}
            | {spec.name: "text" for spec in table.encoder.attributes if spec.dtype == "category"},
            "raw_columns": table.layout.keeps_raw,
            "time": table.time,
            "default_profile": table.layout.has_default,
        }
        for scope, table in model.tables.items()
        if (key := keys[scope]) is not None
    }
    fields = ("name", "scope", "dtype", "shape", "used")
    return {
        "kind": model.kind,
        "bytes": model.size,
        "inputs": [{name: getattr(spec, name) for name in fields} for spec in model.schema.inputs],
        "positions": model.schema.positions,
        "outputs": model.schema.outputs,
        "engine": model.engine.describe(),
        "tables": tables,
        "provenance": dict(model.provenance),
    }


def _report(facts: dict[str, Any], every_input: bool) -> Iterator[str]:
    from rich.filesize import decimal

    summary = {"kind": facts["kind"], "outputs": ", ".join(facts["outputs"])}
    if facts["positions"] != "exact":
        summary["columns"] = _POSITIONS[facts["positions"]]
    yield from _section(
        "Model", {**summary, **facts["engine"], "size": decimal(facts["bytes"])}.items()
    )
    yield from _section(f"Inputs ({len(facts['inputs'])})", _inputs(facts["inputs"], every_input))
    for name, table in facts["tables"].items():
        rows = {
            "key": f"{table['key']['column']} ({table['key']['dtype']})",
            "rows": f"{table['rows']:,}",
            "cached": _listing(table["tensors"]),
            f"bytes per {name.removesuffix('s')}": f"{table['bytes_per_row']:,}",
            "attributes": _listing(table["attributes"]),
            "default profile": "yes" if table["default_profile"] else "no",
            "raw columns": "kept" if table["raw_columns"] else "not kept",
            "current as of": _moment(table["time"]),
            "size": decimal(table["bytes"]),
        }
        yield from _section(f"Table of {name}", rows.items())
    yield from _section("Provenance", facts["provenance"].items())


def _inputs(inputs: list[dict[str, Any]], every_input: bool) -> Iterator[Sequence[str]]:
    def traits(spec: dict[str, Any]) -> tuple[str, ...]:
        shape = list(spec["shape"]) or ""
        return spec["scope"], f"{spec['dtype']}{shape}", "" if spec["used"] else "unused"

    for shared, run in groupby(inputs, traits):
        names = [spec["name"] for spec in run]
        if len(names) > RUN and not every_input:
            names = [*names[:2], f"... {len(names) - 3} more", names[-1]]
        yield from ((name, *shared) for name in names)


def _moment(seconds: float) -> str:
    if not seconds:
        return "not recorded"
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _listing(types: dict[str, str]) -> str:
    return ", ".join(f"{name} {kind}" for name, kind in types.items()) or "none"


def _section(title: str, rows: Iterable[Sequence[str]]) -> Iterator[str]:
    cells = [[_printable(cell) for cell in row] for row in rows]
    if not cells:
        return
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield title
    for row in cells:
        yield f"  {'  '.join(map(str.ljust, row, widths))}".rstrip()


def _printable(text: str) -> str:
    """Names come from the model's file, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
