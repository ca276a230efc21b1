import base64
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.parquet import encryption

from shortlist.errors import InputError
from shortlist.files import NUMBER, TIME, Options, open_table
from shortlist.schema import Input, Schema

MODEL = Schema((Input("a"), Input("b"), Input("c")))


def test_a_folder_is_read_in_natural_order_with_its_partitions(tmp_path):
    for day, number in ("01", 10), ("01", 2), ("02", 1):
        (tmp_path / f"day={day}").mkdir(exist_ok=True)
        pq.write_table(pa.table({"n": [number]}), tmp_path / f"day={day}/part-{number}.parquet")
    (tmp_path / "_SUCCESS").touch()
    for source in tmp_path, tmp_path / "*/*.parquet":
        assert open_table(source).read().to_pydict() == {"n": [2, 10, 1], "day": ["01", "01", "02"]}


def test_files_must_have_the_same_columns_in_any_order(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,2\n")
    (tmp_path / "2.csv").write_text("b,a\n4,3\n")
    assert open_table(tmp_path).read().to_pydict() == {"a": ["1", "3"], "b": ["2", "4"]}
    (tmp_path / "3.csv").write_text("a,c\n5,6\n")
    with pytest.raises(InputError, match=r"3\.csv.*differ"):
        open_table(tmp_path)


def test_a_cut_parquet_file_is_refused(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"n": [1]}), path)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match=r"cannot read .*a\.parquet"):
        open_table(path)


@pytest.mark.parametrize("make", [dict, pa.table, pd.DataFrame, pl.DataFrame])
def test_tables_in_memory(make):
    table = open_table(make({"id": ["007", ""], "x": [1, 2]}))
    assert table.read({"x": NUMBER, "id": None}).to_pydict() == {"x": [1.0, 2.0], "id": ["007", ""]}


def test_json_lines_keep_large_ids_dates_and_late_keys(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text(f'{{"id": {2**64 - 1}, "day": "2024-01-02", "x": 1}}\n\n{{"x": 0.5, "v": [1]}}')
    assert open_table(path).read().to_pydict() == {
        "id": [2**64 - 1, None],
        "day": ["2024-01-02", None],
        "x": [1.0, 0.5],
        "v": [None, [1]],
    }
    path.write_text('{"x": 1}\n{"x": \n')
    with pytest.raises(InputError, match="line 2"):
        open_table(path)


@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize("absent, filler", [("zero", 0.0), ("missing", np.nan)])
def test_letor_from_either_base(tmp_path, base, absent, filler):
    path = tmp_path / "a.txt"
    path.write_text(
        f"# top\n2 qid:07 {base}:0.5 {base + 2}:3 # doc a\r\n\n0 qid:8\t{base + 1}:-1\n"
    )
    found = open_table(path, Options(model=Schema(MODEL.inputs, absent=absent))).read().to_pydict()
    assert (found["label"], found["qid"], found["comment"]) == (
        ["2", "0"],
        ["07", "8"],
        ["doc a", ""],
    )
    np.testing.assert_equal([found[n] for n in "abc"], [[0.5, filler], [filler, -1], [3, filler]])


@pytest.mark.parametrize(
    "text, message",
    [
        ("1 1:1 2:1\n", "--index-base"),
        ("1 0:1\n1 3:1\n", "line 2.*from 0 to 2"),
        ("1 0:1\n1 2:x\n", "line 2.*column '2'.*'x'"),
        ("1 0:1\n1 2\n", "line 2.*index:value"),
        ("1 0:1 0:2\n", "twice"),
    ],
)
def test_a_doubtful_libsvm_file_is_refused(tmp_path, text, message):
    (tmp_path / "a.svm").write_text(text)
    with pytest.raises(InputError, match=message):
        open_table(tmp_path / "a.svm", Options(model=MODEL)).read()


def test_group_sizes_come_from_a_query_file(tmp_path):
    (tmp_path / "rank.test").write_text("1 0:1\n0 1:1\n1 2:1\n")
    (tmp_path / "rank.test.query").write_text("2\n1\n")
    table = open_table(tmp_path / "rank.test", Options(model=MODEL))
    assert table.read()["qid"].to_pylist() == ["0", "0", "1"]
    (tmp_path / "rank.test.query").write_text("2\n2\n")
    with pytest.raises(InputError, match="add up to 4"):
        open_table(tmp_path / "rank.test", Options(model=MODEL)).read()


def time_of(value, **options):
    return open_table({"t": [value]}, Options(**options)).read({"t": TIME})["t"][0].as_py()


@pytest.mark.parametrize("value", ["01/02/2024", "45322.5", "20240131", "soon"])
def test_a_doubtful_time_is_refused(value):
    with pytest.raises(InputError, match=r"row 1, column 't'.*--time-format"):
        time_of(value)


def test_options_settle_a_time():
    found = time_of("01/02/2024", time_format="%d/%m/%Y", time_zone="Asia/Tokyo")
    assert found == datetime(2024, 1, 31, 15, tzinfo=UTC)


def test_an_empty_part_is_skipped_with_a_notice(tmp_path, caplog):
    (tmp_path / "part-0.csv").touch()
    with pytest.raises(InputError, match="the file is empty"):
        open_table(tmp_path)
    (tmp_path / "part-1.csv").write_text("a,b\n1,2\n")
    assert open_table(tmp_path).read().num_rows == 1
    assert "part-0.csv" in caplog.text


def test_a_glob_skips_what_a_folder_skips(tmp_path):
    for number, name in enumerate(["a.csv", "_temporary/0/a.csv", "_b.csv", ".c.csv"]):
        (path := tmp_path / "_job" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"n\n{number}\n")
    for pattern, found in {"": "0", "*": "0", "**/*.csv": "0", "_b*": "2", "_temp*/*": "1"}.items():
        assert open_table(tmp_path / "_job" / pattern).read()["n"].to_pylist() == [found]


@pytest.mark.parametrize(
    "log, kind",
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/a", "Hudi"),
        ("metadata/1.metadata.json", "Iceberg"),
    ],
)
def test_a_table_whose_log_decides_its_rows_is_refused(tmp_path, log, kind):
    for name in log, "day=1/a.csv":
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("n\n1\n")
    for source in "", "day=1", "*/*.csv":
        with pytest.raises(InputError, match=kind):
            open_table(tmp_path / source)
    assert open_table(tmp_path / "day=1/a.csv").read().num_rows == 1


class PlainKeys(encryption.KmsClient):
    def wrap_key(self, key, master):
        return base64.b64encode(key)


@pytest.mark.parametrize("readable_footer", [True, False])
def test_encrypted_parquet_is_refused(tmp_path, readable_footer):
    settings = encryption.EncryptionConfiguration(
        "footer", column_keys={"key": ["b"]}, plaintext_footer=readable_footer
    )
    keys = encryption.CryptoFactory(lambda _: PlainKeys()).file_encryption_properties(
        encryption.KmsConnectionConfig(), settings
    )
    pq.write_table(pa.table({"a": [1], "b": [2]}), tmp_path / "a.pq", encryption_properties=keys)
    with pytest.raises(InputError, match=r"a\.pq: it is encrypted"):
        open_table(tmp_path / "a.pq")


def test_ragged_files_give_nulls_for_the_columns_that_they_lack(tmp_path):
    pq.write_table(pa.table({"a": [1], "v": [[0.5]]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"a": [2], "b": ["x"]}), tmp_path / "2.parquet")
    table = open_table(tmp_path, Options(ragged=True))
    assert table.read().to_pydict() == {"a": [1, 2], "v": [[0.5], None], "b": [None, "x"]}
    assert table.read({"v": None}).num_rows == 2
