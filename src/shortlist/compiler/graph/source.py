"""Reads an ONNX file, an ONNX model or a PyTorch module as one tidy graph."""

import contextlib
import inspect
import logging
import warnings
from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, EncodeError
from onnx_ir.passes import common

from shortlist.errors import InputError, ModelError
from shortlist.runtime.network.sessions import open_session, summary

OLDEST_OPSET = 13
"""The passes read and write operators as this opset and later ones define them."""


def read_source(source: object, example_inputs: object = None) -> ir.Model:
    """The caller's model is never changed."""
    proto = _as_proto(source, example_inputs)
    if not proto.graph.output:
        raise ModelError("expected an ONNX graph with outputs, found none; export the model again")
    try:
        open_session(proto.SerializeToString(), optimize=False)
    except EncodeError:
        raise ModelError("expected a network under 2 GiB; shrink its embedding tables") from None
    model = ir.from_proto(_upgraded(proto))
    # onnxscript's optimiser is left out: it drops `+ 1e-16`, and an empty history scores NaN.
    ir.passes.Sequential(
        common.InlinePass(),
        common.RemoveInitializersFromInputsPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.RemoveUnusedNodesPass(),
        common.TopologicalSortPass(),
        common.NameFixPass(),
    )(model)
    # Before version 4, weights had to be listed as inputs.
    model.ir_version = max(model.ir_version, 7)
    return model


def opset(model: ir.Model) -> int:
    return model.opset_imports.get("", OLDEST_OPSET)


def _as_proto(source: object, example_inputs: object) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    if isinstance(source, ir.Model):
        return ir.to_proto(source)
    if not isinstance(source, str | PathLike):
        return ir.to_proto(_export(source, example_inputs))
    try:
        return onnx.load(Path(source), format="protobuf")
    except OSError as error:
        raise ModelError(f"cannot read {source}: {error.strerror or error}") from None
    except DecodeError:
        raise ModelError(f"{source} is truncated or is not ONNX; export it again") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ModelError(
            f"{source}: cannot read its weights: {summary(error)}; keep their file beside it"
        ) from None


def _upgraded(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A graph that the converter cannot bring up to date is run whole, as it is."""
    if any(not entry.domain and entry.version < OLDEST_OPSET for entry in proto.opset_import):
        with contextlib.suppress(RuntimeError, onnx.version_converter.ConvertError):
            return onnx.version_converter.convert_version(proto, OLDEST_OPSET)
    return proto


def _export(module: Any, examples: object) -> ir.Model:
    """`examples` is a dict by input name, a tuple of arguments, or one tensor."""
    if examples is None:
        raise InputError("a PyTorch module needs example_inputs: a dict of tensors by input name")
    torch = import_module("torch")
    arguments, keywords, names = _call(torch, module, examples)
    batch = torch.export.ShapesCollection()
    for tensor in torch.utils._pytree.tree_leaves((arguments, keywords)):
        batch[tensor] = dict.fromkeys(range(min(tensor.dim(), 1)), torch.export.Dim.AUTO)
    modes = {part: part.training for part in module.modules()}
    log = logging.getLogger("torch.onnx")
    level = log.level
    try:
        log.setLevel(logging.ERROR)
        module.eval()
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            result = module(*arguments, **keywords)
            program = torch.onnx.export(
                module,
                # A final dict is taken for the keywords, so a dict argument must not be last.
                (*arguments, keywords),
                input_names=names,
                output_names=_output_names(result),
                dynamic_shapes=batch.dynamic_shapes(module, arguments, keywords),
                optimize=False,
                verbose=False,
            )
    except Exception as error:  # The module's own code runs here, and may raise anything.
        cause = summary(error.__cause__ or error)
        raise ModelError(
            f"PyTorch cannot export the module: {cause}; export it to ONNX yourself"
        ) from error
    finally:
        log.setLevel(level)
        for part, training in modes.items():
            part.training = training
    model: ir.Model = program.model
    return model


def _call(torch: Any, module: Any, examples: Any) -> tuple[Any, dict[str, Any], list[str]]:
    """Positional arguments, keyword arguments, and the names of the tensors in them."""

    def batch(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: batch(part) for name, part in value.items()}
        tensor = torch.as_tensor(value)
        # The exporter takes a batch of one for a constant.
        return torch.cat([tensor, tensor]) if tensor.dim() else tensor

    parameters = list(inspect.signature(module.forward).parameters)
    if isinstance(examples, Mapping) and examples.keys() <= set(parameters):
        names = [name for name in parameters if name in examples]
        return (), {name: batch(examples[name]) for name in names}, names
    arguments = tuple(map(batch, examples if isinstance(examples, tuple | list) else [examples]))
    names = []
    for at, value in enumerate(arguments):
        named = parameters[at] if len(arguments) <= len(parameters) else f"input_{at}"
        names += list(value) if isinstance(value, dict) else [named]
    return arguments, {}, names


def _output_names(result: Any) -> list[str]:
    if isinstance(result, Mapping):
        return list(result)
    if isinstance(result, tuple | list):
        return list(getattr(result, "_fields", [f"score_{at}" for at in range(len(result))]))
    return ["score"]
