"""Reads an ONNX file, an ONNX model or a PyTorch module as one tidy graph."""

from copy import deepcopy
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, EncodeError
from onnx_ir.passes import common

from shortlist.compiler.network.source.classifier_outputs import keep_probabilities
from shortlist.compiler.network.source.embedding_tables import (
    lift_tables,
    restore_tables,
    tables_of,
)
from shortlist.compiler.network.source.graphs import OLDEST_OPSET, opset
from shortlist.compiler.network.source.pytorch import export_module
from shortlist.errors import ModelError, ShortlistError
from shortlist.runtime.network.sessions import open_session, summary

_LARGEST = 2**31 - 1
"""The bytes of a protobuf message."""


@dataclass(frozen=True)
class SourceGraph:
    model: ir.Model
    """With the operators that the user gave, so that scores are checked against those."""
    classes: tuple[str, ...]
    """The names of a classifier's columns."""


def read_source(source: object, example_inputs: object = None) -> SourceGraph:
    """The caller's model is never changed."""
    model = _as_model(source, example_inputs)
    if not model.graph.outputs:
        raise ModelError("expected an ONNX graph with outputs, found none; export the model again")
    try:
        classes = _tidy(model)
        open_session(ir.to_proto(model).SerializeToString(), optimize=False)
    except ShortlistError:
        raise
    except Exception as error:  # onnx_ir raises many kinds for a graph that is not well formed.
        while error.__cause__ is not None:
            error = error.__cause__  # type: ignore[assignment]
        raise ModelError(
            f"cannot read the network: {summary(error)}; if it has external weights, keep their "
            "file beside it, and otherwise export it again"
        ) from None
    return SourceGraph(model, classes)


def working_copy(model: ir.Model, upgrade: bool) -> ir.Model:
    """A copy for the passes to edit. A graph that stays below `OLDEST_OPSET` is run whole."""
    proto = ir.to_proto(model)
    if upgrade and opset(model) < OLDEST_OPSET:
        try:
            proto = onnx.version_converter.convert_version(proto, OLDEST_OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError, EncodeError) as error:
            raise ModelError(f"onnx cannot upgrade its opset: {summary(error)}") from None
    copy = ir.from_proto(proto)
    restore_tables(copy, tables_of(model))
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(copy)
    common.NameFixPass()(copy)
    return copy


def _tidy(model: ir.Model) -> tuple[str, ...]:
    # A graph of scikit-learn's operators alone has no standard opset, and before version 4,
    # weights had to be listed as inputs.
    model.opset_imports.setdefault("", OLDEST_OPSET)
    model.ir_version = max(model.ir_version, 7)
    # onnxscript's optimiser is left out: it drops `+ 1e-16`, and an empty history scores NaN.
    ir.passes.Sequential(
        common.InlinePass(),
        common.RemoveInitializersFromInputsPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
    )(model)
    classes = keep_probabilities(model)
    ir.passes.Sequential(
        common.TopologicalSortPass(), common.RemoveUnusedNodesPass(), common.NameFixPass()
    )(model)
    lift_tables(model)
    weights = [value.const_value for value in model.graph.initializers.values()]
    size = sum(w.nbytes for w in weights if w is not None and w.dtype != ir.DataType.STRING)
    if size > _LARGEST:
        raise ModelError(
            f"expected under 2 GiB of weights besides the embedding tables, found {size:,} bytes"
        )
    ir.external_data.load_to_model(model)
    return classes


def _as_model(source: object, example_inputs: object) -> ir.Model:
    if isinstance(source, ir.Model):
        return source.clone()
    if not isinstance(source, str | PathLike | onnx.ModelProto):
        return export_module(source, example_inputs)
    try:
        if isinstance(source, onnx.ModelProto):
            return ir.from_proto(_without_map_types(source))
        proto = onnx.load(Path(source), format="protobuf", load_external_data=False)
        model = ir.from_proto(_without_map_types(proto))
        ir.external_data.set_base_dir(model.graph, Path(source).absolute().parent)
        return model
    except OSError as error:
        raise ModelError(f"cannot read {source}: {error.strerror or error}") from None
    except DecodeError:
        raise ModelError(f"{source} is truncated or is not ONNX; export it again") from None
    except (ValueError, RuntimeError) as error:
        cause = summary(error.__cause__ or error)
        raise ModelError(f"cannot read the network: {cause}; export it again") from None


def _without_map_types(proto: onnx.ModelProto) -> onnx.ModelProto:
    """onnx_ir cannot read the type of `ZipMap`'s output, and nothing needs it."""
    if any(node.op_type == "ZipMap" for node in proto.graph.node):
        proto = deepcopy(proto)
        for value in (*proto.graph.output, *proto.graph.value_info):
            if value.type.sequence_type.elem_type.HasField("map_type"):
                value.ClearField("type")
    return proto
