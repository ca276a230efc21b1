"""Large arrays, such as embedding tables, that stay on disk and are mapped into memory."""

from collections.abc import Mapping
from pathlib import Path

from shortlist.inputs.frame import Array
from shortlist.runtime.bundle.sections import Section, SectionLayout, SectionWriter

FOLDER = "arrays"
_PIECE_BYTES = 1 << 24


class MappedArray:
    """Rows of numbers. `values` may be read only at rows that `check` or `check_all` has passed.

    A compiler wraps any array, such as a memory map of the source model's weights, and nothing is
    copied until the bundle is written.
    """

    def __init__(self, values: Array, section: Section | None = None) -> None:
        self.values, self.section = values, section

    def check(self, rows: Array) -> None:
        """`rows` are integers from 0 and below the number of rows, in any shape."""
        if self.section is not None:
            self.section.check(rows)

    def check_all(self) -> None:
        if self.section is not None:
            self.section.check_all()

    def take(self, rows: Array) -> Array:
        self.check(rows)
        # `take` is the faster, but would first copy the whole of an array that has gaps.
        whole = self.values.flags.c_contiguous and self.values.flags.aligned
        return self.values.take(rows, axis=0) if whole else self.values[rows]

    def __reduce__(self) -> tuple[object, ...]:
        self.check_all()
        return MappedArray, (self.values,)


def write_arrays(arrays: Mapping[str, MappedArray], bundle: Path) -> dict[str, SectionLayout]:
    """Files are named by their content, so equal arrays are stored once."""
    if arrays:
        (bundle / FOLDER).mkdir()
    return {name: _write(array, bundle) for name, array in arrays.items()}


def open_arrays(layouts: Mapping[str, SectionLayout], bundle: Path) -> dict[str, MappedArray]:
    sections = {name: _open(layout, bundle) for name, layout in layouts.items()}
    return {name: MappedArray(found.arrays["values"], found) for name, found in sections.items()}


def _open(layout: SectionLayout, bundle: Path) -> Section:
    return Section(_stem(layout, bundle), layout, sparse=True)


def _write(array: MappedArray, bundle: Path) -> SectionLayout:
    if array.section is not None:
        array.section.share(_stem(array.section.layout, bundle))
        return array.section.layout
    values, partial = array.values, bundle / FOLDER / "partial"
    writer, step = SectionWriter(partial), max(1, _PIECE_BYTES // max(values[:1].nbytes, 1))
    for start in range(0, max(len(values), 1), step):
        writer.append({"values": values[start : start + step]})
    layout = writer.finish()
    for file in list(partial.parent.glob("partial.*")):
        file.rename(_stem(layout, bundle).with_suffix("".join(file.suffixes)))
    return layout


def _stem(layout: SectionLayout, bundle: Path) -> Path:
    return bundle / FOLDER / f"{layout.checksum:016x}"
