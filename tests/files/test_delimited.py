import bz2
import csv
import gzip
import io
import lzma

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist.errors import InputError
from shortlist.files import NUMBER, Options, lines, open_table

CLEAN = "id,name,x\n007,a,1234.5\n008,b,-0.25\n"
ROWS = {"id": ["007", "008"], "name": ["a", "b"], "x": [1234.5, -0.25]}


def read(path, text, **options):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    table = open_table(path, Options(**options))
    types = {table.require("id"): None, table.require("name"): None, table.require("x"): NUMBER}
    return table.read(types).rename_columns(list(ROWS)).to_pydict()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("5\n", "5,\n"),
        CLEAN.replace("\n", "\n\n,,\n  \n# a note\n"),
        CLEAN.replace("id,name,x", "ID, Name ,X"),
        "Candidates for May\n\n" + CLEAN,
        "Candidates,,\n" + CLEAN,
        "sep=|\n" + CLEAN.replace(",", "|"),
        "id;name;x\n007;a;1.234,5\n008;b;-0,25\n",
        'id,name,x\n"007","a","1,234.5"\n"008","b","(0.25)"\n',
        "id,name,x\n007,a,1 234.5\n008,b,\u22122.5E-1\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path / "a.csv", text) == ROWS


@pytest.mark.parametrize("suffix, module", [(".gz", gzip), (".bz2", bz2), (".XZ", lzma)])
def test_compressed_files_are_read_and_cut_ones_refused(tmp_path, suffix, module):
    packed = module.compress(CLEAN.encode())
    assert read(tmp_path / f"a.csv{suffix}", packed) == ROWS
    with pytest.raises(InputError, match="cannot read"):
        read(tmp_path / f"a.csv{suffix}", packed[:-12])


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    text = CLEAN.replace(",a,", ",é,").encode(encoding)
    with pytest.raises(InputError, match="--encoding"):
        read(tmp_path / "a.csv", text)
    assert read(tmp_path / "a.csv", text, encoding=encoding)["name"] == ["é", "b"]


@pytest.mark.parametrize(
    "text, message",
    [
        ('t\n\nid,name,x\n1,"a\nb",2\n3,c,oops\n', r"row 2 \(line 6\), column 'x'.*'oops'"),
        ("id,name,x\n1,a,2\n3,c\n4,d,5\n", r"row 2 \(line 3\): expected 3 cells"),
        ("id,name,x,y\n1,a,2,0\n2,b,2,0\n3,c,4\n4,d,5,6,7\n", r"row 3 \(line 4\): expected 4"),
        ("id,name,x\n1,a,2\n3,c\rd,4\n", r"row 2 \(line 3\).*line end"),
        ('id,name,x\n1,a,2\n3,"c,4\n5,e,6\n', r"row 2 \(line 3\).*never closed"),
        ('id,name,x\n1,a,"1,234"\n', "--decimal"),
        ("id;name;x\n1;a;1.234\n", "--decimal"),
        (CLEAN + "Total,,1234.25\n", "row 3.*totals"),
        ("id,name,x,x\n1,a,2,3\n", "duplicate"),
        ("\n", "empty"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=r"a\.csv.*" + message):
        read(tmp_path / "a.csv", text)


@settings(max_examples=40)
@given(st.lists(st.text(' ,"\n\ra#é', max_size=6), max_size=30), st.integers(1, 40))
def test_blocks_are_cut_only_between_rows(tmp_path_factory, cells, size):
    text = io.StringIO()
    csv.writer(text).writerows([("id", "name", "x"), *((i, c, i) for i, c in enumerate(cells))])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "chunk_bytes", lambda: size)
        patch.setattr(lines, "HEAD", 16)
        found = read(tmp_path_factory.getbasetemp() / "cut.csv", text.getvalue())
    assert (found["name"], found["x"]) == (cells, list(range(len(cells))))


def test_a_quote_inside_a_cell_is_text(tmp_path):
    found = read(tmp_path / "a.csv", 'id,name,x\n1,5" disk,1\n2,"a""\nb",2\n3,c,3\n')
    assert found["name"] == ['5" disk', 'a"\nb', "c"]


def test_an_irregular_row_may_start_with_many_empty_cells(tmp_path):
    header = "\t".join(["id", "name", "x", *(f"c{n}" for n in range(60))][::-1])
    found = read(tmp_path / "a.tsv", header + "\n" + "\t" * 60 + '1\t5" disk\t7\n')
    assert found == {"id": ["7"], "name": ['5" disk'], "x": [1]}


def test_vectors_and_wide_integers_are_parsed_exactly(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text('v,n\n"[1, 2]",9007199254740993\n[3 4],5.0\n[],\n')
    found = open_table(path).read({"v": pa.list_(pa.int64()), "n": pa.int64()}).to_pydict()
    assert found == {"v": [[1, 2], [3, 4], []], "n": [9007199254740993, 5, None]}


def test_a_column_description_names_a_file_without_a_header(tmp_path):
    (tmp_path / "train").write_text("1\tq1\tred\t0.5\n0\tq1\tblue\t0.25\n")
    (tmp_path / "train.cd").write_text("0\tLabel\n1\tGroupId\n2\tCateg\tcolour\n")
    table = open_table(tmp_path / "train")
    assert table.names == ("label", "group_id", "colour", "1")
    assert (table.layout.features, table.read().num_rows) == (("colour", "1"), 2)


@pytest.mark.parametrize("first", ["red,oops,1,2", "red,,,"])
def test_a_flawed_first_row_is_not_taken_for_a_header_or_a_title(tmp_path, first):
    (tmp_path / "a.csv").write_text(f"{first}\nblue,1,2,3\n")
    (tmp_path / "a.cd").write_text("0\tCateg\n")
    assert open_table(tmp_path / "a.csv").read()["0"].to_pylist() == ["red", "blue"]


def test_a_first_row_of_categories_is_not_taken_for_a_header(tmp_path):
    text = "red,oak\nblue,oak\nred,ash\n"
    for header in "", "colour,wood\n":
        (tmp_path / "in.csv").write_text(header + text)
        assert open_table(tmp_path / "in.csv").read().num_rows == 3


@settings(max_examples=150, derandomize=True)
@given(st.lists(st.text(' ,"\nx^1', max_size=5), max_size=12), st.integers(1, 30))
def test_any_rows_read_as_the_csv_module_reads_them_or_are_refused(tmp_path_factory, cells, size):
    body = "".join(f"{'x^' * (row % 2)}{row},{cell},end\n" for row, cell in enumerate(cells))
    *rows, last = csv.reader(io.StringIO(body + "\n", newline=""))
    rows = [row for row in rows if any(map(str.strip, row))]
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("a,b,c\n" + body)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "chunk_bytes", lambda: size)
        patch.setattr(lines, "HEAD", 8)
        table = open_table(path, Options(separator=",", expect=("a", "b")))
        if last or any(len(row) < 3 or any(map(str.strip, row[3:])) for row in rows):
            with pytest.raises(InputError, match=r"row \d+ \(line \d+\)"):
                table.read()
        else:
            assert [[*row.values()] for row in table.read().to_pylist()] == [r[:3] for r in rows]


def test_rows_keep_their_numbers_after_cells_of_several_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "chunk_bytes", lambda: 5)
    monkeypatch.setattr(lines, "HEAD", 12)
    text = "id,name,x\n" + '1,"a\n\nb\nc",2\n3,d,4\n' * 5 + "5,e,oops\n"
    with pytest.raises(InputError, match=r"row 11 \(line 27\)"):
        read(tmp_path / "a.csv", text)


def test_a_missing_number_is_no_missing_text_and_a_point_is_no_decimal_comma(tmp_path):
    found = read(tmp_path / "a.csv", "id;name;x\nNA;NA;NA\n2;;0,5\n3;c;1.234\n")
    assert found == {"id": ["NA", "2", "3"], "name": ["NA", "", "c"], "x": [None, 0.5, 1234]}
    found = read(tmp_path / "a.csv", "id,name,x\nNA,NA,NA\n2,,0.5\n")
    assert found == {"id": ["NA", "2"], "name": ["NA", ""], "x": [None, 0.5]}
