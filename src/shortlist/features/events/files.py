"""Reads a file of events, or of impressions with a column for each action."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_hexdigest

from shortlist.errors import InputError, preview
from shortlist.features.declarations import Declarations
from shortlist.features.events.batch import Events
from shortlist.features.events.checking import number_fields, read_events
from shortlist.features.events.mapping import NESTED, OTHER_NAMES, Reading, by_action
from shortlist.features.item_attributes import completed
from shortlist.features.logs.columns import id_text
from shortlist.features.logs.writer import FORMAT_KEY
from shortlist.files import NUMBER, TEXT, Chunk, Types, open_table
from shortlist.files.convert import convert, is_string
from shortlist.inputs.columns import from_arrow
from shortlist.inputs.frame import EMPTY, Array, Arrow, Column, Frame
from shortlist.inputs.ids import from_cells
from shortlist.inputs.times import as_seconds


class EventFile:
    def __init__(
        self, path: Path, declarations: Declarations, reading: Reading, partial: bool = False
    ) -> None:
        """A `partial` file only asks for features, and need not have the columns of events."""
        self._declarations, self._reading = declarations, reading
        self._numbers = number_fields(declarations)
        fields = reading.fields(declarations)
        expect = (*fields, *OTHER_NAMES.values(), *reading.columns.values())
        options = replace(reading.options, expect=expect)
        table = open_table(path, replace(options, ragged=True))
        self.is_log = all(FORMAT_KEY in (file.schema.metadata or {}) for file in table.sources)
        # Only a log's files may differ in columns, which follow the declarations and the release.
        if not self.is_log and not table.uniform:
            table = open_table(path, options)
        self.table = table
        if partial:
            columns = {
                name: column for name, column in reading.columns.items() if table.find(column)
            }
            self._reading = reading = replace(reading, columns=columns, actions={})
        self._sources = {name: column for name in fields if (column := self._find(name))}
        self._flags = {
            action: column and table.require(column, f"the action {action!r}")
            for action, column in reading.actions.items()
        }
        nested = table.find(NESTED)
        self._nested = nested if nested and table.schema.field(nested).type.num_fields else None

    def _find(self, name: str) -> str | None:
        if name in self._reading.columns:
            return self.table.require(self._reading.columns[name], f"the field {name!r}")
        return self.table.find(name) or self.table.find(OTHER_NAMES.get(name, name))

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self._sources:
                advice = ", or a column for each with --action" if name == "action" else ""
                raise InputError(
                    f"{self.table.name}: expected a column {name!r}, found "
                    f"{preview(self.table.names, 12)}; name it with --column {name}=COLUMN{advice}"
                )

    @property
    def types(self) -> Types:
        """The columns that are needed, as they are stored."""
        names = *self._sources.values(), *self._flags.values(), self._nested
        return dict.fromkeys(name for name in names if name)

    def rows(self, chunk: Chunk) -> dict[str, Column]:
        """The fields of each row of the file."""
        columns = {name: chunk.data.column(column) for name, column in self._sources.items()}
        if self._nested:
            inner = chunk.data.column(self._nested)
            columns = dict(zip(inner.type.names, inner.flatten(), strict=True)) | columns
        with chunk.located():
            return {name: self._typed(name, column) for name, column in columns.items()}

    def _typed(self, name: str, column: Arrow) -> Column:
        if name == "time":
            return self._seconds(column)
        if name in self._numbers:
            return self._floats(column, name)
        if is_string(column.type) and self.table.sources[0].format in ("csv", "tsv"):
            column = from_cells(pc.utf8_trim_whitespace(column.cast(TEXT)))
        return from_arrow(column)

    def _floats(self, column: Arrow, name: str) -> Array:
        decimal = self.table.sources[0].decimal
        numbers = convert(column, NUMBER, name, self._reading.options, decimal)
        floats: Array = numbers.to_numpy(zero_copy_only=False)
        return floats

    def _seconds(self, column: Arrow) -> Array:
        options = self._reading.options
        if (
            is_string(column.type)
            and self.table.sources[0].decimal == ","
            and not options.time_format
        ):
            column = pc.replace_substring_regex(column, r"^\s*(\d+),(\d+)\s*$", r"\1.\2")
        return as_seconds(column, "time", options.times)

    def batches(
        self, shift: float = 0.0, also: Sequence[str] = ()
    ) -> Iterator[tuple[Frame, Events, float]]:
        """Checked events, `shift` seconds later than the file says, and their share of its size."""
        self.require("time", "user", "item", *(() if self._flags else ("action",)))
        before = 0
        for chunk in self.table.chunks(self.types):
            fields, rows = self._expanded(chunk)
            try:
                fields["id"] = self._ids(fields, before + rows)
                fields["time"] = np.asarray(fields["time"]) + shift
                keys = self._declarations.everything.fields
                frame = completed(EMPTY.extended(fields, len(rows)), keys, self._reading.items)
                events = read_events(frame, self._declarations, also)
            except InputError as error:
                row = None if error.row is None else int(rows[error.row])
                column = self._sources.get(error.column or "", error.column)
                raise chunk.locate(InputError(error.reason, row, column)) from None
            yield frame, events, chunk.size
            before += chunk.data.num_rows

    def _expanded(self, chunk: Chunk) -> tuple[dict[str, Column], Array]:
        """The fields of each event, and the row that it comes from."""
        fields, count = self.rows(chunk), chunk.data.num_rows
        if not self._flags:
            return fields, np.arange(count)
        with chunk.located():
            happened = {
                action: self._floats(chunk.data.column(name), name) if name else np.ones(count)
                for action, name in self._flags.items()
            }
            return by_action(fields, happened)

    def _ids(self, fields: Mapping[str, Column], rows: Array) -> Column:
        """Made-up ids are the same on every run, so that ingesting a file again adds nothing."""
        if "id" in fields:
            return fields["id"]
        parts = [id_text(fields[name], name) for name in ("user", "item", "action")]
        parts += [pa.array(fields["time"]).cast(TEXT), pa.array(rows).cast(TEXT)]
        texts = pc.binary_join_element_wise(*parts, "\n", null_handling="skip").view(pa.binary())
        return pa.array(map(xxh3_128_hexdigest, texts.to_pylist()), pa.large_string())
