"""Turns a categorical column into the numbers that the trainer would have made of it."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.casts import as_numbers, as_text, is_text
from shortlist.inputs.columns import as_column
from shortlist.inputs.frame import Array, Arrow, Column, Frame, Levels, Unreadable
from shortlist.runtime.kernels.hashing import hash_text
from shortlist.runtime.kernels.slots import build_slots, find_rows
from shortlist.runtime.trees.settings import INVALID_KEY, MISSING_KEY, Coding


class Coder:
    def __init__(self, coding: Coding, name: str) -> None:
        self._coding, self._name = coding, name

    def keys(self, column: Column, named: bool) -> Array:
        """Integers, as `Coding` defines them."""
        if self._coding.rule == "hash":
            return hash_text(self._text(column)).astype(np.int32)
        codes = self.codes(column, named)
        valid = (codes > -1 if self._coding.rule == "truncate" else codes >= 0) & (codes < 2**31)
        return np.where(valid, codes, np.where(np.isnan(codes), MISSING_KEY, INVALID_KEY)).astype(
            np.int64
        )

    def codes(self, column: Column, named: bool) -> Array:
        """Floats, with NaN for a null or an unknown name."""
        coding = self._coding
        if isinstance(column, Levels) and not coding.numeric_names:
            reason = (
                "found pandas categories named by numbers, and the model holds no such names; "
                "give the codes of training (`.cat.codes`), or plain integers if these are they"
            )
            raise InputError(reason, column=self._name)
        if not coding.names:
            column = self._parsed_codes(column) if is_text(column) else column
        elif is_text(column) or (named and coding.numeric_names):
            if isinstance(column, np.ndarray):
                return self._by_number(column)
            return self._by_text(as_text(column))
        return as_numbers(column, self._name).astype(np.float64)

    def check_unambiguous(self, column: Column, rows: Frame) -> None:
        """By position a number is a code, but beside text it is as likely meant as a name."""
        if not self._coding.numeric_names or is_text(column):
            return
        readable = (other for other in rows.others.values() if not isinstance(other, Unreadable))
        if any(map(is_text, readable)) and not np.isnan(as_numbers(column, self._name)).all():
            raise InputError(
                "expected a category's name as text, found a number, which by position is a code; "
                "write it as text, or give the columns by name",
                column=self._name,
            )

    def _text(self, column: Arrow) -> Arrow:
        if isinstance(column, np.ndarray):
            # A null turns integers into floats, and is then the fault to report.
            if column.dtype.kind == "f" and not np.isnan(column).any():
                reason = "expected a category as a string or an integer, found floats; convert them"
                raise InputError(reason, column=self._name)
            column = as_text(column)
        if column.null_count:
            reason = (
                "expected a category, found a null; give it the text that stood for it in training"
            )
            raise InputError(reason, int(np.argmax(column.is_null())), self._name)
        return column

    def _parsed(self, column: Arrow) -> Column:
        """Numbers that arrive as text, as they do from a CSV file."""
        from shortlist.files import NUMBER, Options
        from shortlist.files.convert import convert

        return as_column(convert(column, NUMBER, self._name, Options()))

    def _parsed_codes(self, column: Arrow) -> Column:
        try:
            return self._parsed(column)
        except InputError as error:
            reason = (
                "expected a category's code, found "
                f"{preview([column[error.row].as_py()])}; the model "
                "holds no names for it, so give the codes of training (in pandas, `.cat.codes`)"
            )
            raise InputError(reason, error.row, self._name) from None

    def _by_text(self, column: Arrow) -> Array:
        rows = find_rows(self._slots, hash_text(column))
        known = rows >= 0
        if column.null_count:
            known &= column.is_valid().to_numpy(zero_copy_only=False)
        codes = np.where(known, rows, np.nan)
        if self._coding.numeric_names and not known.all():
            with suppress(InputError):  # "3.0" is the name 3, as long as a float tells them apart.
                numbers = as_numbers(self._parsed(column), self._name)
                codes = np.where(
                    known | (np.abs(numbers) >= 2**53), codes, self._by_number(numbers)
                )
        return codes

    def _by_number(self, numbers: Array) -> Array:
        names, order = self._numeric_names
        at = np.minimum(np.searchsorted(names, numbers), len(names) - 1)
        return np.where(names[at] == numbers, order[at], np.nan)

    @cached_property
    def _slots(self) -> Array:
        return build_slots(hash_text(as_column(self._coding.names)))

    @cached_property
    def _numeric_names(self) -> tuple[Array, Array]:
        whole = all(name.lstrip("-").isdigit() for name in self._coding.names)
        names = np.array([int(name) if whole else float(name) for name in self._coding.names])
        order = np.argsort(names)
        return names[order], order
