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

from shortlist.errors import InputError, ModelError, preview, repeated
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
    if isinstance(module, torch.jit.ScriptModule):
        raise ModelError("expected a PyTorch module, found TorchScript; export it to ONNX yourself")
    try:
        arguments, keywords, names = _call(torch, module, examples)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"expected tensors in example_inputs: {summary(error)}") from None
    if twice := repeated(names):
        raise InputError(f"example_inputs has two inputs named {preview(twice)}; rename one")
    batch = torch.export.ShapesCollection()
    for tensor in filter(torch.is_tensor, torch.utils._pytree.tree_leaves((arguments, keywords))):
        batch[tensor] = dict.fromkeys(range(min(tensor.dim(), 1)), torch.export.Dim.AUTO)
    modes = {part: part.training for part in module.modules()}
    log = logging.getLogger("torch.onnx")
    level = log.level
    try:
        log.setLevel(logging.ERROR)
        module.eval()
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            result = module(*arguments, **keywords)
            caller, call = _caller(torch, module), ([list(arguments), keywords],)
            program = torch.onnx.export(
                caller,
                call,
                input_names=names,
                dynamic_shapes=batch.dynamic_shapes(caller, call),
                optimize=False,
                verbose=False,
            )
    except Exception as error:  # The module's own code runs here, and may raise anything.
        cause = summary(error.__cause__ or error)
        raise ModelError(
            f"PyTorch cannot export the module: {cause}; check example_inputs, or export it "
            "to ONNX yourself"
        ) from error
    finally:
        log.setLevel(level)
        for part, training in modes.items():
            part.training = training
    model: ir.Model = program.model
    _name_outputs(model.graph, _names(torch, result, "score"))
    return model


def _caller(torch: Any, module: Any) -> Any:
    """The module behind one argument, because the exporter cannot follow `**features`."""

    def forward(self: Any, call: Any) -> Any:
        return self.module(*call[0], **call[1])

    caller = type("Caller", (torch.nn.Module,), {"forward": forward})().eval()
    caller.module = module
    return caller


def _call(torch: Any, module: Any, examples: Any) -> tuple[Any, dict[str, Any], list[str]]:
    """Positional arguments, keyword arguments, and the names of the tensors in them."""
    examples = _batched(torch, examples)
    parameters = inspect.signature(module.forward).parameters.values()
    fixed = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    takes_any = not fixed and any(p.kind == p.VAR_KEYWORD for p in parameters)
    if isinstance(examples, dict) and (takes_any or examples.keys() <= set(fixed)):
        keywords = {name: examples[name] for name in fixed or examples if name in examples}
        return (), keywords, _names(torch, keywords, "")
    arguments = tuple(examples) if isinstance(examples, tuple | list) else (examples,)
    titles = [*fixed, *(f"input_{at}" for at in range(len(fixed), len(arguments)))]
    return arguments, {}, _names(torch, dict(zip(titles, arguments, strict=False)), "")


def _batched(torch: Any, examples: Any) -> Any:
    """Flags and None stay as they are. Each tensor is a copy, or two inputs could become one."""

    def tensors(value: Any, top: bool = False) -> Any:
        if isinstance(value, Mapping):
            return {name: tensors(part) for name, part in value.items()}
        if isinstance(value, tuple | list) and (top or any(map(torch.is_tensor, value))):
            return [tensors(part) for part in value]
        if value is None or isinstance(value, bool | str):
            return value
        return torch.as_tensor(value).detach().clone()

    trees, examples = torch.utils._pytree, tensors(examples, top=True)
    if any(torch.is_tensor(x) and x.dim() and len(x) > 1 for x in trees.tree_leaves(examples)):
        return examples
    # The exporter takes a batch of one for a constant.
    return trees.tree_map_only(
        torch.Tensor, lambda x: torch.cat([x, x]) if x.dim() else x, examples
    )


def _names(torch: Any, value: Any, name: str) -> list[str]:
    """For each tensor in the value, in the exporter's order: its innermost key, and its place."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        parts = [(str(key), part) for key, part in value.items()]
    elif isinstance(value, tuple | list):
        parts = [(f"{name}_{at}", part) for at, part in enumerate(value)]
    else:
        return [name] if torch.is_tensor(value) else []
    return [found for key, part in parts for found in _names(torch, part, key)]


def _name_outputs(graph: ir.Graph, names: list[str]) -> None:
    """The exporter's own naming fails where one tensor is two outputs."""
    inputs = {value.name for value in graph.inputs}
    for value in ir.convenience.create_value_mapping(graph).values():
        if value.name in names and value.name not in inputs:
            value.name = f"shortlist:renamed:{value.name}"
    for at, name in enumerate(names):
        graph.append(copy := ir.node("Identity", [graph.outputs[at]]))
        copy.outputs[0].name = f"{name}_output" if name in inputs else name
        graph.outputs[at] = copy.outputs[0]
