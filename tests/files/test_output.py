import csv
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shortlist.errors import InputError
from shortlist.files import open_table, replacing, write_table

TEXTS = ["007", "", 'a "b",\tc\r\nd', " é ", "-5", "@ann", "+1 (555) 010", "NA"]


def write(path, columns, **options):
    batch = pa.record_batch(columns)
    with write_table(path, batch.schema, **options) as writer:
        writer.write(batch[:1])
        writer.write(batch[1:])


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.tsv.gz", "a.csv.zst", "a.jsonl.bz2"])
def test_text_comes_back_unchanged(tmp_path, name):
    columns = {"id": [str(2**63 + n) for n in range(len(TEXTS))], "text": TEXTS}
    write(tmp_path / name, columns)
    assert open_table(tmp_path / name).read().to_pydict() == columns


@pytest.mark.parametrize("verbatim", [False, True])
def test_formulas_stay_text_in_a_spreadsheet(tmp_path, verbatim):
    formulas = ["=1+1", '@SUM(1,"2")', "-2+cmd|' /c calc'!A0"]
    write(tmp_path / "a.csv", {"=x": formulas}, verbatim=verbatim)
    with (tmp_path / "a.csv").open(newline="") as file:
        found = [cell for (cell,) in csv.reader(file)]
    assert found == ["'" * (not verbatim) + text for text in ["=x", *formulas]]


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_an_input_is_never_written_over(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    (tmp_path / "link.csv").symlink_to("a.csv")
    with pytest.raises(InputError, match="also an input"):
        write(tmp_path / "link.csv", {"a": [1]}, inputs=[tmp_path / "a.csv"])


def varied(rows):
    return pa.table(
        {
            "id": np.arange(rows, dtype=np.uint64) + 2**63,
            "a.b": [None if n % 3 else f"t{n % 5}" for n in range(rows)],
            "nested": [{"v": [n] * (n % 3), "w": {"x": n / 2}} for n in range(rows)],
            "kind": pa.array(["x", "y"] * (rows // 2)).dictionary_encode(),
            "when": pa.array(range(rows), pa.timestamp("ns", "Asia/Tokyo")),
            "price": [Decimal(n) / 4 for n in range(rows)],
            **{f"f{n}": np.arange(rows, dtype=np.float32) * n for n in range(16)},
        }
    )


SAVERS = {
    "default": pq.write_table,
    "indexed": lambda table, path: pq.write_table(
        table, path, 7, compression="zstd", data_page_version="2.0", write_page_index=True
    ),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path, row_group_size=30),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_parquet_keeps_its_types_and_reads_back_in_two_libraries(tmp_path, saver):
    source, path = tmp_path / "in.parquet", tmp_path / "out.parquet"
    SAVERS[saver](varied(100), source)
    table, expected = open_table(source), pq.read_table(source)
    with write_table(path, table.schema) as writer:
        for chunk in table.chunks():
            writer.write(chunk.data)
    assert pq.read_table(path).schema.equals(expected.schema)
    assert pq.read_table(path).to_pylist() == expected.to_pylist()
    assert pl.read_parquet(path).to_dicts() == pl.from_arrow(expected).to_dicts()
