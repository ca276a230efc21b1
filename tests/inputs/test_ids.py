import numpy as np
import pyarrow as pa
import pytest

from shortlist.errors import InputError
from shortlist.inputs.ids import as_id, as_ids, from_cells, places
from shortlist.inputs.layout import Layout, PerLayout


def test_a_float_is_the_integer_that_it_equals():
    assert as_ids([7.0, 8]).tolist() == [7, 8] and as_id(7.0) == 7


@pytest.mark.parametrize("value", [7.5, 2.0**53, np.float32(2**24), np.nan, np.inf, True])
def test_other_floats_are_refused(value):
    for read in as_id, lambda value: as_ids(np.array([value])):
        with pytest.raises(InputError):
            read(value)


def test_an_integer_and_its_plain_text_are_one_id():
    texts = as_ids(["7", "007", "7.0", str(2**64 - 1), "-1"])
    assert places(texts, as_ids([2**64 - 1, 7])).tolist() == [1, -1, -1, 0, -1]
    assert places(as_ids([-1, 7]), as_ids([2**64 - 1, 7])).tolist() == [-1, 1]


def test_a_files_cell_may_spell_an_integer_as_a_float():
    cells = pa.array(["7.0", "07.0", "7.01", "v1.0", "9007199254740993.0"], pa.large_string())
    assert from_cells(cells).to_pylist() == ["7", *cells.to_pylist()[1:]]


def test_layouts_with_long_names_are_not_all_kept():
    made = []
    remembered = PerLayout(lambda layout: made.append(layout.width))
    layouts = [Layout(("x" * (3 << 20),), width) for width in range(3)]
    for layout in *layouts, layouts[2], layouts[0]:
        remembered(layout)
    assert made == [0, 1, 2, 0]
