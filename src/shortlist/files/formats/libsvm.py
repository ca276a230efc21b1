"""LibSVM and LETOR: `label qid:7 1:0.5 3:2 # comment`, cut up by Arrow's string kernels."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.errors import InputError, preview
from shortlist.files.chunks import (
    Chunk,
    ColumnRoles,
    Loader,
    OpenFile,
    Place,
    Types,
    batch_of,
    reading,
)
from shortlist.files.convert import NUMBER, TEXT, convert
from shortlist.files.lines import Block, blocks, head
from shortlist.files.options import Options
from shortlist.inputs.frame import Array, Arrow
from shortlist.schema import Schema

MOST_CELLS = 1 << 21
"""In one chunk, however sparse its rows."""

_EMPTY = r"^\s*(#.*\s*)?$"
_LINE = (
    r"^\s*(?P<label>[^\s:#]+(?:\s|$))?\s*(?:qid:(?P<qid>[^\s#]*))?"
    r"(?P<pairs>[^#]*)#?(?P<comment>(?s:.*))"
)


def open_svmlight(path: Path, options: Options) -> OpenFile:
    model = options.model
    if model is None or any(-1 in spec.shape for spec in model.inputs):
        raise InputError(
            f"{path}: a LibSVM file fits only a model whose inputs have fixed lengths; "
            "use Parquet or CSV with named columns"
        )
    model = _flattened(model)
    lines = [line for line in head(path, options.encoding).splitlines() if line.strip()[:1] != "#"]
    base = _base(path, options, model) if options.index_base is None else options.index_base
    inline = any("qid:" in line for line in lines)
    sizes = None if inline else _group_sizes(path)
    ends = None if sizes is None else np.cumsum(sizes)
    grouped = inline or sizes is not None
    extras = ["label", *["qid"] * grouped, *["comment"] * any("#" in line for line in lines)]
    names = [spec.name for spec in model.inputs]
    features = tuple(f"feature_{n}" if n in ("label", "qid", "comment") else n for n in names)
    absent = np.nan if model.absent == "missing" else 0.0
    wider = model.positions == "leading"

    def parts() -> Iterator[_Part]:
        done, step = 0, max(1, MOST_CELLS // len(features))
        for block in blocks(path, options.encoding):
            records, place = block.without(_EMPTY)
            assert place.lines is not None
            for start in range(0, len(records), step):
                rows = np.arange(start, min(start + step, len(records)))
                groups = None if ends is None else np.searchsorted(ends, done + rows, "right")
                where = Place(place.file, done + rows + 1, place.lines[rows])
                size = block.size * len(rows) / len(records)
                yield _Part(records.take(rows), where, size, features, base, absent, groups, wider)
            done += len(records)
        if ends is not None and ends[-1] != done:
            raise InputError(f"{path} has {done} rows, but its group sizes add up to {ends[-1]}")

    schema = pa.schema([*((name, TEXT) for name in extras), *((name, NUMBER) for name in features)])
    layout = ColumnRoles(features, "label", "qid" if grouped else None)
    return OpenFile(str(path), "libsvm", schema, path.stat().st_size, parts, None, layout)


def _flattened(model: Schema) -> Schema:
    """With an input for each number of a vector, since the file has an index for each."""
    inputs = (
        replace(spec, name=f"{spec.name}_{at}", shape=()) if spec.shape else spec
        for spec in model.inputs
        for at in range(spec.width)
    )
    return replace(model, inputs=tuple(inputs))


def _group_sizes(path: Path) -> list[int] | None:
    for name in (path.name, path.stem):
        for suffix in (".query", ".group"):
            if (file := path.with_name(name + suffix)).is_file():
                with reading(file):
                    words = file.read_text("utf-8-sig").split()
                if odd := [word for word in words or [""] if not word.isdecimal()]:
                    raise InputError(
                        f"{file}: expected the size of each group, found {preview(odd)}"
                    )
                return list(map(int, words))
    return None


def _base(path: Path, options: Options, model: Schema) -> int:
    """Index 0 settles it, and so does an index that only a count from 1 fits into the model."""
    width = len(model.inputs)
    prefix = "f" if model.named else "ranklib_"
    if all(spec.name == f"{prefix}{at}" for at, spec in enumerate(model.inputs, 1)):
        return 1
    exact = model.positions != "leading"
    seen = np.zeros(width + 1, bool)
    for block in blocks(path, options.encoding):
        indices = indices_in(block)
        if indices.min(initial=1) == 0 or (exact and indices.max(initial=0) >= width):
            return int(indices.min() > 0)
        seen[indices[indices <= width]] = True
    # LightGBM and XGBoost take indices as they stand, so a count from 1 leaves input 0 idle.
    used = np.array([spec.used for spec in model.inputs])
    if (
        exact
        and seen[width - 1]
        and not used[0]
        and (used & seen[:-1]).sum() > (used & seen[1:]).sum()
    ):
        logging.getLogger(__name__).warning(
            "%s: taking index 1 for the model's second input, as its first is unused; "
            "--index-base 1 says otherwise",
            path,
        )
        return 0
    raise InputError(
        f"{path}: the indices could count the model's {width} inputs from 0 "
        "or from 1; give --index-base (0 if LightGBM or XGBoost read such a file itself)"
    )


def indices_in(block: Block) -> Array:
    records, place = block.without(_EMPTY)
    with place.located():
        return _pairs(pc.extract_regex(records, _LINE).field("pairs"))[1]


def _pairs(text: Arrow) -> tuple[Array, Array, Arrow]:
    """The row, the index and the text of every value."""
    lists = pc.ascii_split_whitespace(text)
    filled = pc.not_equal(lists.flatten(), "")
    words = lists.flatten().filter(filled)
    rows = pc.list_parent_indices(lists).filter(filled).to_numpy()
    sound = pc.match_substring_regex(words, r"^\d{1,15}:[^:]+$")
    if sound.false_count:
        at = pc.index(sound, False).as_py()
        raise InputError(
            f"expected index:value, found {preview([words[at].as_py()])}", int(rows[at])
        )
    halves = pc.split_pattern(words, ":")
    return rows, pc.list_element(halves, 0).cast(pa.int64()).to_numpy(), pc.list_element(halves, 1)


@dataclass(frozen=True)
class _Part:
    records: Arrow
    place: Place
    size: float
    features: tuple[str, ...]
    base: int
    absent: float
    groups: Array | None
    wider: bool
    """Whether the file may have features past the last that the model uses."""

    def loaders(self, types: Types) -> Iterator[Loader]:
        yield partial(self._read, types)

    def _read(self, types: Types) -> Chunk:
        place, fields = self.place, pc.extract_regex(self.records, _LINE)
        columns = {n: pc.utf8_trim_whitespace(fields.field(n)) for n in ("label", "qid", "comment")}
        if self.groups is not None:
            columns["qid"] = pa.array(self.groups).cast(TEXT)
        if types.keys() - columns.keys():
            with place.located():
                matrix = self._matrix(fields.field("pairs"))
            columns.update(zip(self.features, map(pa.array, matrix), strict=True))
        data = batch_of({name: columns[name] for name in types}, len(self.records))
        return Chunk(place.file, place.rows, place.lines, data=data, size=self.size)

    def _matrix(self, text: Arrow) -> Array:
        """A row for each feature."""
        rows, indices, words = _pairs(text)
        width, positions = len(self.features), indices - self.base
        if self.wider:
            kept = np.flatnonzero(positions < width)
            rows, indices, positions, words = (
                rows[kept],
                indices[kept],
                positions[kept],
                words.take(kept),
            )
        if len(odd := np.flatnonzero((positions < 0) | (positions >= width))):
            reason = (
                f"expected indices from {self.base} to {width - 1 + self.base} for the model's "
                f"{width} inputs, found {indices[odd[0]]}; check the model and --index-base"
            )
            raise InputError(reason, int(rows[odd[0]]))
        cells = np.sort(rows * width + positions)
        if len(twice := cells[1:][cells[1:] == cells[:-1]]):
            row, position = divmod(int(twice[0]), width)
            raise InputError(f"index {position + self.base} is given twice; keep one", row)
        try:
            values = convert(words, NUMBER, "", Options())
        except InputError as error:
            raise InputError(error.reason, int(rows[error.row]), str(indices[error.row])) from None
        matrix = np.full((width, len(text)), self.absent)
        matrix[positions, rows] = values.to_numpy(zero_copy_only=False)
        return matrix
