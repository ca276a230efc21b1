"""A profile's inputs as they were given, kept so that one can change without the others."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from shortlist.inputs.casts import as_tensor
from shortlist.inputs.frame import Array, Column, Frame
from shortlist.runtime.profiles import rows as stored
from shortlist.runtime.profiles.rows import Rows, TextBuilder
from shortlist.schema import Input

CELLS = "inputs"
"""The array of the section `cells` that has a column for each category or text."""
Whereabouts = tuple[str, str, int | None]
"""A section, an array in it, and a column of that array if it has several."""
_FLOATS = ("float32", "float64")
_NUMBERS = (*_FLOATS, "int32", "int64", "bool")


class RawInputs:
    """Single numbers of one type share a matrix, and each vector has an array of its own."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self._matrices: dict[str, list[Input]] = defaultdict(list)
        self._vectors: dict[str, Input] = {}
        self._cells: list[Input] = []
        for spec in inputs:
            if spec.dtype not in _NUMBERS:
                self._cells.append(spec)
            elif spec.shape:
                self._vectors[f"vector:{spec.name}"] = spec
            else:
                self._matrices[spec.dtype].append(spec)

    def whereabouts(self) -> dict[str, Whereabouts]:
        found: dict[str, Whereabouts] = {}
        for dtype, specs in self._matrices.items():
            found |= {spec.name: ("raw", dtype, at) for at, spec in enumerate(specs)}
        found |= {spec.name: ("raw", name, None) for name, spec in self._vectors.items()}
        cells = enumerate(self._cells)
        return found | {spec.name: ("cells", CELLS, at) for at, spec in cells}

    def pack(
        self, frame: Frame, positions: Mapping[str, int], old: Rows | None, text: TextBuilder
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """The arrays of `raw` and of `cells`. An input without a position stays as in `old`."""
        raw = {} if old is None else dict(old.sections["raw"])
        for dtype, specs in self._matrices.items():
            shape = frame.rows, len(specs)
            raw[dtype] = np.empty(shape, dtype) if old is None else raw[dtype].copy()
            _fill(raw[dtype], specs, frame, positions)
        for name, spec in self._vectors.items():
            if spec.name in positions:
                raw[name] = as_tensor(frame.column(positions[spec.name]), spec)
        cells = []
        for at, spec in enumerate(self._cells):
            if spec.name in positions:
                cells.append(_as_cells(frame.column(positions[spec.name]), spec, text))
            elif old is not None:
                cells.append(text.add_cells(old.sections["cells"][CELLS][:, at], old.text.take))
        return raw, {CELLS: np.column_stack(cells)} if cells else {}

    def unpack(self, rows: Rows, count: int) -> Iterator[tuple[Array, Frame]]:
        """Positions and their inputs. Rows that one column cannot hold together come apart."""
        for group in self._alike(rows, count):
            part = slice(None) if len(group) == count else group
            raw = {name: array[part] for name, array in rows.sections["raw"].items()}
            plain = next((dtype for dtype in _FLOATS if dtype in raw), "")
            columns: dict[str, Column] = {
                spec.name: raw[dtype][:, at]
                for dtype, specs in self._matrices.items()
                if dtype != plain
                for at, spec in enumerate(specs)
            }
            columns |= {spec.name: raw[name] for name, spec in self._vectors.items()}
            for at, spec in enumerate(self._cells):
                cells = rows.sections["cells"][CELLS][part, at]
                columns[spec.name] = stored.read_values(cells, rows.text.take)
            names = tuple(spec.name for spec in self._matrices.get(plain, ()))
            yield group, Frame(len(group), raw.get(plain), names).extended(columns, len(group))

    def _alike(self, rows: Rows, count: int) -> list[Array]:
        """A category may be a name in one row and a code in the next."""
        if self._cells:
            cells = rows.sections["cells"][CELLS]
            kinds = stored.kinds(cells)
            forms = np.where(kinds == stored.NULL, kinds.max(axis=0), kinds)
            if (forms != forms[0]).any():
                group = np.unique(forms, axis=0, return_inverse=True)[1].reshape(-1)
                return np.split(group.argsort(kind="stable"), np.bincount(group).cumsum()[:-1])
        return [np.arange(count)]


def _fill(target: Array, specs: Sequence[Input], frame: Frame, given: Mapping[str, int]) -> None:
    """Floats that lie in the frame's matrix, of which there can be hundreds, move together."""
    together: dict[int, int] = {}
    for at, spec in enumerate(specs):
        position = given.get(spec.name)
        if position is None:
            continue
        if position in frame.others or spec.dtype not in _FLOATS:
            target[:, at] = as_tensor(frame.column(position), spec)
        else:
            together[at] = position
    if together and frame.matrix is not None:
        positions = np.array(list(together.values()))
        values = frame.matrix[:, positions - np.searchsorted(sorted(frame.others), positions)]
        with np.errstate(over="ignore"):
            target[:, slice(None) if len(together) == len(specs) else list(together)] = values


def _as_cells(column: Column, spec: Input, text: TextBuilder) -> Array:
    if isinstance(column, np.ndarray) and column.ndim > 1:
        column = as_tensor(column, Input(spec.name, column.dtype.name))  # type: ignore[arg-type]
    return text.add_values(column, spec.name)
