"""Exports a PyTorch module to ONNX, with named inputs and outputs and a dynamic batch size."""

import inspect
import logging
import warnings
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import onnx_ir as ir

from shortlist.compiler.network.source.graphs import free_names
from shortlist.errors import InputError, ModelError, preview, repeated
from shortlist.runtime.network.sessions import summary


def export_module(module: Any, examples: object) -> ir.Model:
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
    inputs = {str(value.name) for value in graph.inputs}
    free_names(graph, set(names) - inputs)
    for at, name in enumerate(names):
        graph.append(copy := ir.node("Identity", [graph.outputs[at]]))
        copy.outputs[0].name = f"{name}_output" if name in inputs else name
        graph.outputs[at] = copy.outputs[0]
