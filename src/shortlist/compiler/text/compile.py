"""From a cross-encoder's folder to a bundle that is verified against the source graph."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from shortlist.compiler.profiles.roles import Roles
from shortlist.compiler.text.config import TextConfig, read_config
from shortlist.compiler.text.first_token import PAIRS, TOKENS, keep_first_token
from shortlist.compiler.text.segments import segments
from shortlist.compiler.text.source import TOLERANCE, graph_and_tokenizer
from shortlist.errors import InputError, ModelError, preview
from shortlist.inputs.frame import Array
from shortlist.inputs.request import as_request
from shortlist.runtime.bundle import Bundle, MappedArray
from shortlist.runtime.model import Model
from shortlist.runtime.network.sessions import FAILURES, open_session, summary
from shortlist.runtime.text.pairs import open_tokenizer
from shortlist.runtime.text.settings import (
    EMBEDDINGS,
    TOKENIZER_FILE,
    PairPart,
    Segment,
    TextSettings,
)
from shortlist.schema import Input, Schema

_FEEDS = ("input_ids", "attention_mask", "token_type_ids")
_QUERY = "Which train goes to Zürich?"
_TEXTS = (
    "",
    "Trains leave hourly.",
    "The 7:40 express reaches Zürich by noon, in any season. " * 3,
)


def compile_text(folder: Path, roles: Roles, names: Sequence[str] | None = None) -> Bundle:
    config = read_config(folder)
    schema = Schema(_inputs(roles, names or ("query", "text")), config.labels)
    with tempfile.TemporaryDirectory() as work:
        path, definition = graph_and_tokenizer(folder, Path(work))
        tokenizer = open_tokenizer(definition)
        try:
            model = onnx.load(path)
        except Exception as error:  # Protobuf, the checker and the file system each have their own.
            raise ModelError(f"cannot read {path}: {summary(error)}") from None
        feeds = _feeds(model.graph)
        if unknown := feeds.keys() - set(_FEEDS):
            raise ModelError(f"{path} takes {preview(unknown)}; expected only {preview(_FEEDS)}")
        expected = _source_scores(path, feeds, tokenizer, config)

    arrays = _lift_embeddings(model.graph, tokenizer.get_vocab_size())
    probe = partial(_probe, model, arrays)
    shortened = keep_first_token(model.graph, probe)
    files, parts = {TOKENIZER_FILE: definition}, []
    for number, part in enumerate(segments(model, probe)):
        outputs = tuple(output.name for output in part.graph.output)
        parts.append(Segment(f"segment-{number}.onnx", tuple(_feeds(part.graph)), outputs))
        files[parts[-1].file] = _serialized(part)
    settings = TextSettings(
        _template(tokenizer, config.token_types),
        config.max_tokens,
        config.activation,
        _feeds(model.graph),
        tuple(parts),
        model.graph.output[0].name,
        shortened,
    )
    bundle = Bundle("text", schema, asdict(settings), files, arrays=arrays)
    _verify(bundle, expected)
    return bundle


def _inputs(roles: Roles, names: Sequence[str]) -> tuple[Input, ...]:
    if len(names) != 2:
        raise InputError(f"expected two names, for the query and the text, found {len(names)}")
    query, text = roles.assign([Input(name, "text") for name in names])
    if query.scope == "item" or text.scope == "user":
        raise InputError(
            f"expected {text.name!r} in the table of items, and {query.name!r} in the request or "
            "the table of users; rename the other column"
        )
    return query if query.scope == "user" else replace(query, scope="context"), text


def _feeds(graph: onnx.GraphProto) -> dict[Any, Any]:
    weights = {tensor.name for tensor in graph.initializer}
    return {
        given.name: helper.tensor_dtype_to_np_dtype(given.type.tensor_type.elem_type).name
        for given in graph.input
        if given.name not in weights
    }


def _template(tokenizer: Any, token_types: bool) -> tuple[PairPart, ...]:
    """Where the tokenizer puts its special tokens, learnt from one pair."""
    tokenizer.no_truncation()
    pair = tokenizer.encode("a", "a")
    first = len(tokenizer.encode("a", add_special_tokens=False))
    parts, seen = [], 0
    for token, kind, special in zip(pair.ids, pair.type_ids, pair.special_tokens_mask, strict=True):
        if special or seen in (0, first):
            parts.append(
                PairPart(token if special else "text" if seen else "query", kind * token_types)
            )
        seen += not special
    return tuple(parts)


def _lift_embeddings(graph: onnx.GraphProto, vocabulary: int) -> dict[str, MappedArray]:
    """The table of token vectors is most of many a model, so workers share it as a mapped array."""
    readers = [name for node in graph.node for name in node.input]
    tables = {t.name: t for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT}
    for node in graph.node:
        if node.op_type != "Gather" or node.input[1] != "input_ids":
            continue
        table = tables.get(node.input[0])
        if table is None or readers.count(table.name) > 1 or any(a.i for a in node.attribute):
            continue
        if table.dims[0] < vocabulary:
            raise ModelError(
                f"the tokenizer has {vocabulary} tokens, but the model only {table.dims[0]}"
            )
        values = numpy_helper.to_array(table)
        shape = ["pairs", "tokens", *values.shape[1:]]
        graph.input.append(helper.make_tensor_value_info(EMBEDDINGS, table.data_type, shape))
        node.CopyFrom(helper.make_node("Identity", [EMBEDDINGS], node.output))
        graph.initializer.remove(table)
        return {EMBEDDINGS: MappedArray(values)}
    return {}


def _probe(
    model: onnx.ModelProto, arrays: dict[str, MappedArray], wanted: Sequence[str]
) -> dict[str, Array]:
    graph, ids = model.graph, np.full((PAIRS, TOKENS), 5)
    given = {"input_ids": ids, "attention_mask": ids > 0, "token_type_ids": ids < 0}
    given |= {name: array.take(ids) for name, array in arrays.items()}
    own = [output.name for output in graph.output]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in own)
    run = open_session(_serialized(model), optimize=False)
    del graph.output[len(own) :]
    feeds = {name: given[name].astype(dtype) for name, dtype in _feeds(graph).items()}
    try:
        return dict(zip(wanted, run(wanted, feeds), strict=True))
    except FAILURES as error:
        raise _fixed_size(error) from None


def _serialized(model: onnx.ModelProto) -> bytes:
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) >= 2**31 - 2**24:
        raise ModelError("expected at most 2 GiB of weights besides the token embeddings")
    data: bytes = model.SerializeToString()
    return data


def _source_scores(path: Path, feeds: dict[Any, Any], tokenizer: Any, config: TextConfig) -> Array:
    """The logits of the graph as it was given, on pairs that the tokenizer itself has joined."""
    run, logits = open_session(str(path), optimize=False), []
    tokenizer.enable_truncation(config.max_tokens)
    for text in _TEXTS:
        pair = tokenizer.encode(_QUERY, text)
        types = [kind * config.token_types for kind in pair.type_ids]
        given = dict(zip(_FEEDS, (pair.ids, pair.attention_mask, types), strict=True))
        try:
            found = run([], {name: np.array([given[name]], dtype) for name, dtype in feeds.items()})
        except FAILURES as error:
            raise _fixed_size(error) from None
        if found[0].size != len(config.labels) or found[0].ndim > 2:
            raise ModelError(
                f"expected {len(config.labels)} logits for a pair from {path}, found shape "
                f"{found[0].shape}; export it for text classification"
            )
        logits.append(found[0].ravel())
    return np.array(logits)


def _fixed_size(error: Exception) -> ModelError:
    return ModelError(
        f"the graph fails on some texts: {summary(error)}; export it with dynamic batch and "
        "sequence axes"
    )


def _verify(bundle: Bundle, expected: Array) -> None:
    query, text = (spec.name for spec in bundle.schema.inputs)
    request = as_request({text: _TEXTS}, {query: _QUERY}, raw=True)
    error = np.abs(Model(bundle).evaluate(request).values.reshape(expected.shape) - expected).max()
    if not error <= TOLERANCE:
        raise ModelError(
            f"the compiled model differs from its source by {error:.2g}; if the graph is quantised "
            "or in float16, give the one in float32"
        )
