"""Reads and writes data files as streams of Arrow batches."""

from shortlist.files.chunks import Chunk, Types
from shortlist.files.convert import NUMBER, TEXT, TIME, input_type
from shortlist.files.options import Options
from shortlist.files.output import TableWriter, replacing, write_table
from shortlist.files.table import Table, open_table

__all__ = [
    "NUMBER",
    "TEXT",
    "TIME",
    "Chunk",
    "Options",
    "Table",
    "TableWriter",
    "Types",
    "input_type",
    "open_table",
    "replacing",
    "write_table",
]
