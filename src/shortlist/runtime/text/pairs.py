"""Tokenises queries and texts apart, and joins them as the tokenizer would have joined the pair."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shortlist.errors import InputError, ModelError, TooLargeError
from shortlist.inputs.casts import as_text
from shortlist.inputs.frame import Array, Column
from shortlist.runtime.text.settings import PairPart

MAX_TEXT_BYTES = 256 << 10


class Tokens(NamedTuple):
    ids: Array
    """The first of them, as many as a pair can hold."""
    total: int
    """How many the whole text has."""


def open_tokenizer(definition: bytes) -> Any:
    """From the bytes of a tokenizer.json, with its padding and truncation turned off."""
    try:
        from tokenizers import Tokenizer
    except ModuleNotFoundError:
        raise ModelError("a text model needs the extra shortlist[text]") from None
    try:
        tokenizer = Tokenizer.from_buffer(definition)
    except Exception as error:  # The library raises nothing narrower.
        raise ModelError(f"cannot read the tokenizer: {str(error)[:300]}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def read_texts(column: Column, name: str) -> list[str]:
    """A whole number counts as its digits, since a file or a JSON reader may have made it one."""
    import pyarrow.compute as pc

    if isinstance(column, np.ndarray) and (column.ndim != 1 or column.dtype.kind not in "iu"):
        nulls = column.dtype.kind == "f" and np.isnan(column).all()
        raise InputError(f"expected text, found {'a null' if nulls else 'numbers'}", column=name)
    texts: Any = as_text(column)
    if texts.null_count:
        reason = 'expected text, found a null; send "" for an empty one'
        raise InputError(reason, int(np.argmax(texts.is_null())), name)
    sizes = pc.binary_length(texts).to_numpy()
    if sizes.max() > MAX_TEXT_BYTES:
        reason = f"expected at most {MAX_TEXT_BYTES} bytes of text, found {sizes.max()}; cut it"
        raise TooLargeError(reason, int(sizes.argmax()), name)
    found: list[str] = texts.to_pylist()
    return found


class PairEncoder:
    def __init__(self, tokenizer: Any, template: Sequence[PairPart], max_tokens: int) -> None:
        self._tokenizer, self._template = tokenizer, template
        self._special = len(template) - 2
        self._max_tokens = max_tokens
        self.room = max_tokens - self._special
        """How many tokens the query and the text share."""

    def tokenise(self, texts: Sequence[str]) -> list[Tokens]:
        encoded = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [Tokens(np.array(e.ids[: self.room], np.int64), len(e)) for e in encoded]

    def length(self, query: Tokens, text: Tokens) -> int:
        return min(query.total + text.total, self.room) + self._special

    def join(self, query: Tokens, text: Tokens) -> tuple[Array, Array]:
        """The pair's token ids and token type ids."""
        of_query, of_text = self._shares(query.total, text.total)
        sides = {"query": query.ids[:of_query], "text": text.ids[:of_text]}
        runs = [
            sides[p.source] if isinstance(p.source, str) else [p.source] for p in self._template
        ]
        types = np.repeat([part.token_type for part in self._template], [*map(len, runs)])
        return np.concatenate(runs, dtype=np.int64), types

    def _shares(self, query: int, text: int) -> tuple[int, int]:
        """Hugging Face's "longest_first": the shorter side keeps up to half of the room."""
        if query + text <= self.room:
            return query, text
        shorter = min(query, text, self.room // 2)
        longer = self.room - shorter
        return (longer, shorter) if query > text else (shorter, longer)
