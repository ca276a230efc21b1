"""Runs a cross-encoder without padding: only pairs of one length share a run of the graph."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from shortlist.errors import ExpiredError, ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.bundle import Bundle, parse
from shortlist.runtime.engine import Batch, StoredScope
from shortlist.runtime.network.sessions import FAILURES, Run, open_session, summary
from shortlist.runtime.text.idle_cores import map_on_idle_cores
from shortlist.runtime.text.pairs import PairEncoder, Tokens, open_tokenizer, read_texts
from shortlist.runtime.text.settings import (
    EMBEDDINGS,
    TOKENIZER_FILE,
    Activation,
    Segment,
    TextSettings,
)
from shortlist.schema import Input
from shortlist.system.cancelling import CALLER_GONE

_TOKENS_PER_RUN = 512
_TOKENS_PER_PASS = 4096
"""How many go through one segment before any goes on, so that its weights stay in the cache."""
_TEXTS_AT_ONCE = 256
_CHARACTERS_AT_ONCE = 1 << 18
"""The most that are tokenised between two looks at the deadline. Long texts take much memory."""
_ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {
    "identity": lambda logits: logits,
    "sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "tanh": np.tanh,
}


class TextEngine:
    def __init__(self, bundle: Bundle) -> None:
        self._settings = settings = parse(TextSettings, bundle.settings, "the text settings")
        self._query, self._text = bundle.schema.inputs
        self._outputs = len(bundle.schema.outputs)
        self.max_tokens = settings.max_tokens
        tokenizer = open_tokenizer(bundle.files[TOKENIZER_FILE])
        self._pairs = PairEncoder(tokenizer, settings.template, settings.max_tokens)
        self._vocabulary = tokenizer.get_vocab_size()
        self._embeddings = bundle.arrays.get(EMBEDDINGS)
        self._sessions = [open_session(bundle.files[part.file]) for part in settings.segments]

    def run(self, batch: Batch) -> Array:
        pairs = list(zip(*(self._tokens(batch, s) for s in (self._query, self._text)), strict=True))
        logits = np.empty((batch.rows, self._outputs), np.float32)
        check = _checker(batch)
        for runs in _passes([self._pairs.length(*pair) for pair in pairs]):
            values = [self._feeds([pairs[row] for row in rows]) for rows in runs]
            for segment, session in zip(self._settings.segments, self._sessions, strict=True):
                work = partial(_run_segment, segment, session, check)
                values = map_on_idle_cores(work, values)
            for rows, found in zip(runs, values, strict=True):
                logits[rows] = found[self._settings.logits].reshape(len(rows), -1)
        scores = logits if batch.raw else _ACTIVATIONS[self._settings.activation](logits)
        return scores[:, 0] if self._outputs == 1 else scores

    def encode(self, scope: StoredScope, profiles: Batch) -> dict[str, Array]:
        spec = self._query if self._query.scope == scope else self._text
        found = self._tokenise(profiles, spec)
        dtype = np.uint16 if self._vocabulary <= 1 << 16 else np.int32
        ids = np.zeros((len(found), self._pairs.room), dtype)
        for row, tokens in zip(ids, found, strict=True):
            row[: len(tokens.ids)] = tokens.ids
        return {"tokens": ids, "totals": np.array([tokens.total for tokens in found], np.int32)}

    def describe(self) -> dict[str, str]:
        settings = self._settings
        last = "its end runs on the first token only" if settings.first_token_only else "all tokens"
        return {
            "Tokens": f"at most {settings.max_tokens} in a pair, of {self._vocabulary:,} kinds",
            "Activation": settings.activation,
            "Last layer": last,
        }

    def _tokens(self, batch: Batch, spec: Input) -> list[Tokens]:
        """For each candidate."""
        if spec.scope in batch.binding.stored:
            cached = batch.item if spec.scope == "item" else batch.user
            assert cached is not None
            ids, totals = cached.tensors["tokens"], cached.tensors["totals"][cached.rows].tolist()
            found = [Tokens(ids[row], n) for row, n in zip(cached.rows, totals, strict=True)]
        else:
            found = self._tokenise(batch, spec)
        return found * batch.rows if len(found) == 1 else found

    def _tokenise(self, batch: Batch, spec: Input) -> list[Tokens]:
        texts = read_texts(batch.column(spec), spec.name)
        distinct = list(dict.fromkeys(texts))
        found: list[Tokens] = []
        check = _checker(batch)
        step = min(_TEXTS_AT_ONCE, _CHARACTERS_AT_ONCE // (max(map(len, distinct)) + 1) + 1)
        for at in range(0, len(distinct), step):
            check()
            found += self._pairs.tokenise(distinct[at : at + step])
        return list(map(dict(zip(distinct, found, strict=True)).__getitem__, texts))

    def _feeds(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> dict[str, Array]:
        ids, kinds = map(np.stack, zip(*(self._pairs.join(*p) for p in pairs), strict=True))
        given = {"input_ids": ids, "token_type_ids": kinds, "attention_mask": np.ones_like(ids)}
        if self._embeddings is not None:
            given[EMBEDDINGS] = self._embeddings.take(ids)
        types = self._settings.feeds.items()
        return {name: given[name].astype(dtype, copy=False) for name, dtype in types}


def _passes(lengths: Sequence[int]) -> Iterator[list[list[int]]]:
    """The rows in runs of one length, the largest first, and the runs in passes."""
    by_length: dict[int, list[int]] = defaultdict(list)
    for row, length in enumerate(lengths):
        by_length[length].append(row)
    runs = []
    for length, rows in by_length.items():
        most = max(1, _TOKENS_PER_RUN // length)
        runs += [rows[at : at + most] for at in range(0, len(rows), most)]
    current, tokens = [], 0
    for rows in sorted(runs, key=lambda rows: -len(rows) * lengths[rows[0]]):
        current.append(rows)
        tokens += len(rows) * lengths[rows[0]]
        if tokens >= _TOKENS_PER_PASS:
            yield current
            current, tokens = [], 0
    if current:
        yield current


def _run_segment(
    segment: Segment, session: Run, check: Callable[[], None], values: dict[str, Array]
) -> dict[str, Array]:
    check()
    try:
        made = session(segment.outputs, {name: values[name] for name in segment.inputs})
    except FAILURES as error:
        raise ModelError(f"the text model failed: {summary(error)}") from None
    return values | dict(zip(segment.outputs, made, strict=True))


def _checker(batch: Batch) -> Callable[[], None]:
    """A function that raises, on any thread, once nobody waits for the scores."""
    deadline, caller_gone = batch.deadline, CALLER_GONE.get()

    def check() -> None:
        if caller_gone() or (deadline is not None and time.monotonic() > deadline):
            raise ExpiredError("the deadline passed while the texts were scored; send fewer")

    return check
