"""Turns a categorical column into the numbers that the trainer would have made of it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.casts import as_numbers, as_text, is_text
from shortlist.inputs.columns import as_column
from shortlist.inputs.frame import Array, Arrow, Column, Frame, Levels, Unreadable
from shortlist.inputs.ids import from_floats
from shortlist.runtime.health import CategorySurvey
from shortlist.runtime.kernels.hashing import hash_text
from shortlist.runtime.kernels.slots import build_slots, find_rows
from shortlist.runtime.kernels.spellings import Spellings
from shortlist.runtime.trees.settings import INVALID_KEY, MISSING_KEY, Coding

_DECIMAL = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?$"


class Coder:
    """One categorical input whose values are codes, because the model holds no names for them."""

    def __init__(self, coding: Coding, name: str, known: Callable[[], Array]) -> None:
        """`known` gives the keys that the model's lookups hold for this input."""
        self._coding, self._name, self._known = coding, name, known

    def keys(self, column: Column, named: bool) -> Array:
        """int64, as `Coding` defines them."""
        codes = self.codes(column, named)
        valid = (codes > -1 if self._coding.rule == "truncate" else codes >= 0) & (codes < 2**31)
        others = np.where(np.isnan(codes), MISSING_KEY, INVALID_KEY)
        return np.where(valid, codes, others).astype(np.int64)

    def codes(self, column: Column, named: bool) -> Array:
        """Floats, with NaN for a null or an unknown name."""
        if isinstance(column, Levels):
            reason = (
                "found categories named by numbers, and the model holds no names for them; "
                "give the codes of training (`.cat.codes`), or plain integers if these are they"
            )
            raise InputError(reason, column=self._name)
        numbers = self._parsed(column) if is_text(column) else column
        return as_numbers(numbers, self._name).astype(np.float64)

    def survey(self, column: Column, named: bool) -> CategorySurvey:
        keys = self.keys(column, named)
        return CategorySurvey(keys, keys == MISSING_KEY, ~self._is_known(keys), complete=False)

    def _is_known(self, keys: Array) -> Array:
        return find_rows(self._known_slots, keys) >= 0

    @cached_property
    def _known_slots(self) -> Array:
        return build_slots(self._known())

    def check_unambiguous(self, column: Column, rows: Frame) -> None:
        """Refuses a column that binds by position, if its numbers could be names or codes."""

    def _parsed(self, column: Arrow) -> Column:
        """Codes that arrive as text, as they do from a CSV file."""
        from shortlist.files import NUMBER, Options
        from shortlist.files.convert import convert

        try:
            return as_column(convert(column, NUMBER, self._name, Options()))
        except InputError as error:
            reason = (
                f"expected a category's code, found {preview([column[error.row].as_py()])}; the "
                "model holds no names for it, so give the codes of training "
                "(in pandas, `.cat.codes`)"
            )
            raise InputError(reason, error.row, self._name) from None


class HashingCoder(Coder):
    """CatBoost's categories, which the model knows only by their hashes."""

    def keys(self, column: Column, named: bool) -> Array:
        return self._spellings.keys(self._text(column))

    def survey(self, column: Column, named: bool) -> CategorySurvey:
        keys = self.keys(column, named)
        return CategorySurvey(keys, np.zeros(len(keys), bool), ~self._is_known(keys), False)

    def _text(self, column: Arrow) -> Arrow:
        if isinstance(column, np.ndarray):
            # A null turns integers into floats, and is then the fault to report.
            if column.dtype.kind == "f" and not np.isnan(column).any():
                column = from_floats(column, self._name)[0]
            column = as_text(column)
        if column.null_count:
            reason = (
                "expected a category, found a null; give it the text that stood for it in training"
            )
            raise InputError(reason, int(np.argmax(column.is_null())), self._name)
        return column

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self._known(), 32)


class NamingCoder(Coder):
    """LightGBM's and XGBoost's categories, where the file lists the name of each code."""

    def codes(self, column: Column, named: bool) -> Array:
        if is_text(column):
            return self._by_text(column)
        numbers = as_numbers(column, self._name)
        if not named and not isinstance(column, Levels):
            return numbers.astype(np.float64)
        if not isinstance(column, np.ndarray):  # Integers with nulls, which a float could round.
            by_name = self._by_text(as_text(column))
        elif self._coding.numeric_names:
            by_name = self._by_number(numbers)
        elif numbers.dtype == bool or len(self._numbers[0]):
            by_name = self._by_text(as_text(numbers))
        else:
            by_name = np.full(len(numbers), np.nan)
        if self._coding.numeric_names or isinstance(column, Levels) or numbers.dtype == bool:
            return by_name
        return self._names_or_codes(numbers, by_name)

    def survey(self, column: Column, named: bool) -> CategorySurvey:
        keys, missing = self.keys(column, named), np.asarray(as_text(column).is_null())  # type: ignore[union-attr]
        return CategorySurvey(keys, missing, (keys < 0) | (keys >= len(self._coding.names)), True)

    def check_unambiguous(self, column: Column, rows: Frame) -> None:
        """By position a number is a code, but beside text it is as likely meant as a name."""
        if not self._coding.numeric_names or is_text(column) or isinstance(column, Levels):
            return
        readable = (other for other in rows.others.values() if not isinstance(other, Unreadable))
        if any(map(is_text, readable)) and not np.isnan(as_numbers(column, self._name)).all():
            raise InputError(
                "expected a category's name as text, found a number, which by position is a code; "
                "write it as text, or give the columns by name",
                column=self._name,
            )

    def _names_or_codes(self, numbers: Array, by_name: Array) -> Array:
        """Among names such as "7" and "other", a number is a code unless it spells a name."""
        is_name, whole = ~np.isnan(by_name), numbers == np.trunc(numbers)
        is_code = whole & (numbers >= 0) & (numbers < len(self._coding.names))
        both = is_name & is_code & (by_name != numbers)
        if both.any():
            row = int(np.argmax(both))
            reason = (
                f"found the number {numbers[row]:g}, which is both a category's name and another "
                "one's code; give the names as text"
            )
            raise InputError(reason, row, self._name)
        return np.where(is_name | ~whole, by_name, numbers)

    def _by_text(self, column: Arrow) -> Array:
        rows = find_rows(self._slots, self._spellings.keys(column))
        codes = np.where(rows >= 0, rows, np.nan)
        if self._coding.numeric_names and (rows < 0).any():
            numbers = _decimals(column)
            numbers[np.abs(numbers) >= 2**53] = np.nan  # A float cannot tell such names apart.
            codes = np.where(rows < 0, self._by_number(numbers), codes)
        if column.null_count:
            codes[column.is_null().to_numpy(zero_copy_only=False)] = np.nan
        return codes

    def _by_number(self, numbers: Array) -> Array:
        names, order = self._numbers
        if names.dtype.kind == "f" and numbers.dtype.kind == "f":
            # 0.1 as a float32 is the name 0.1, and the reverse, unless that joins two names.
            with np.errstate(over="ignore"):
                narrow = names.astype(np.float32)
                if (np.diff(narrow) > 0).all() and (
                    numbers.dtype == np.float32 or (narrow == names).all()
                ):
                    names, numbers = narrow, numbers.astype(np.float32)
        elif numbers.dtype.kind == "f":
            # A whole float is refused if it is so large that it may stand for another name.
            from_floats(
                np.where(np.isfinite(numbers) & (numbers == np.trunc(numbers)), numbers, 0),
                self._name,
            )
        at = np.minimum(np.searchsorted(names, numbers), len(names) - 1)
        return np.where(names[at] == numbers, order[at], np.nan)

    @cached_property
    def _hashes(self) -> Array:
        return hash_text(as_column(self._coding.names)).view(np.int64)

    @cached_property
    def _slots(self) -> Array:
        return build_slots(self._hashes)

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self._hashes, 64)

    @cached_property
    def _numbers(self) -> tuple[Array, Array]:
        """The names that are numbers, in ascending order, and their codes."""
        names = self._coding.names
        if all(name.lstrip("-").isdigit() for name in names):
            numbers = np.array([int(name) for name in names])
        elif self._coding.numeric_names:
            numbers = np.array([float(name) for name in names])
        else:
            numbers = _decimals(as_column(names))
        order = np.argsort(numbers)
        order = order[numbers[order] == numbers[order]]
        return numbers[order], order


def coder_for(coding: Coding, name: str, known: Callable[[], Array]) -> Coder:
    kind = HashingCoder if coding.rule == "hash" else NamingCoder if coding.names else Coder
    return kind(coding, name, known)


def _decimals(column: Arrow) -> Array:
    """The number that each text spells, or NaN."""
    import pyarrow.compute as pc

    numeric = pc.if_else(pc.match_substring_regex(column, _DECIMAL), column, None)
    return np.array(numeric.cast("float64").to_numpy(zero_copy_only=False))
