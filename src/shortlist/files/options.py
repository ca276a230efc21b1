"""What a file cannot say about itself."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shortlist.inputs.times import TimeRules, Unit
from shortlist.schema import Schema

Format = Literal["parquet", "arrow", "csv", "tsv", "jsonl", "libsvm"]


@dataclass(frozen=True)
class Options:
    """A field left as None is worked out from the file, which is refused if it leaves doubt."""

    format: Format | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    header: bool | None = None
    cd: Path | None = None
    """A CatBoost column description."""
    index_base: int | None = None
    """The index of the first feature in a LibSVM file."""
    quotes: bool = True
    """False if a quote in a delimited file is a character like any other."""
    time_format: str | None = None
    """A `strptime` pattern, or "seconds" for any number of seconds since 1970."""
    time_zone: str = "UTC"
    """The zone of the times that name none."""
    expect: tuple[str, ...] = ()
    """Names that the header may hold, which tell it from the titles above it."""
    model: Schema | None = None
    """Names the features of a LibSVM file, and says what an absent one means."""
    time_unit: Unit | None = None
    """The unit of times that are numbers. By default their size tells it."""
    ragged: bool = False
    """Whether files may differ in their columns. A column is null in a file that lacks it."""

    @property
    def times(self) -> TimeRules:
        if self.time_format == "seconds":
            return TimeRules(self.time_zone, None, self.time_unit or "s", from_file=True)
        return TimeRules(self.time_zone, self.time_format, self.time_unit, from_file=True)

    @property
    def expected(self) -> tuple[str, ...]:
        return (*self.expect, *(spec.name for spec in (self.model.inputs if self.model else ())))
