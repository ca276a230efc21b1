"""Decides what each input tensor is: features, context, ids, the user or fresh profiles."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shortlist.errors import InputError, TooLargeError, preview
from shortlist.inputs.frame import Frame
from shortlist.inputs.ids import as_id, as_ids, ids_at
from shortlist.inputs.limits import MAX_COLUMNS, check_candidates
from shortlist.inputs.request import Request
from shortlist.inputs.tables import as_frame
from shortlist.schema import Id, Input, Schema
from shortlist.server.inference.tensors import TEXT, InputTensor

IDS, USER, EXCLUDE, PIN = "ids", "user", "exclude", "pin"
CONTEXT, ITEMS = "context.", "items."


def check_tensor_count(count: int) -> None:
    if count > MAX_COLUMNS:
        raise TooLargeError(f"expected at most {MAX_COLUMNS} tensors, found {count}")


def read_request(
    tensors: Sequence[InputTensor], schema: Callable[[], Schema], most: int, all_items: bool
) -> Request:
    """`most` is the limit on candidates. `schema` is called only if names matter."""
    if is_bare_matrix(tensors):
        return Request(_matrix(tensors[0], most), all_items=all_items)
    if len({tensor.name for tensor in tensors}) < len(tensors):
        raise InputError("expected each input tensor once, found one name twice")
    specs = {spec.name: spec for spec in schema().inputs}
    columns: list[tuple[InputTensor, Input | None]] = []
    context, items, id_lists, user = {}, {}, {}, None
    for tensor in tensors:
        name = tensor.name
        if name not in specs and name.startswith((CONTEXT, ITEMS)):
            name = name.partition(".")[2]
        spec = specs.get(name)
        if tensor.name == CONTEXT + name or (tensor.name == name and _is_shared(tensor, spec)):
            context[name] = _shared(tensor, spec)
        elif tensor.name == ITEMS + name:
            items[name] = _column(tensor, spec, most)
        elif name in (IDS, EXCLUDE, PIN) and name not in specs:
            id_lists[name] = as_ids(_column(tensor, None, most), name)
        elif name == USER and name not in specs:
            user = _user(tensor)
        else:
            columns.append((tensor, spec))
    if not (columns or IDS in id_lists or all_items):
        raise InputError(
            f"expected the candidates' features, their {IDS!r} or both, found the tensors "
            f"[{preview(tensor.name for tensor in tensors)}]"
        )
    profiles = as_frame(items) if items else None
    return Request(
        _candidates(columns, most),
        as_frame(context),
        id_lists.get(IDS),
        user,
        profiles,
        all_items=all_items,
        exclude=id_lists.get(EXCLUDE),
        pin=id_lists.get(PIN),
    )


def _candidates(columns: list[tuple[InputTensor, Input | None]], most: int) -> Frame:
    if len(columns) == 1:
        tensor, spec = columns[0]
        if _is_matrix(tensor) and (spec is None or (not spec.shape and tensor.shape[1] > 1)):
            return _matrix(tensor, most)
    return as_frame({tensor.name: _column(tensor, spec, most) for tensor, spec in columns})


def is_bare_matrix(tensors: Sequence[InputTensor]) -> bool:
    """Such a request means the same whatever the model's inputs are named."""
    return len(tensors) == 1 and _is_matrix(tensors[0]) and tensors[0].shape[1] > 1


def _is_matrix(tensor: InputTensor) -> bool:
    return len(tensor.shape) == 2 and tensor.datatype != TEXT


def _matrix(tensor: InputTensor, most: int) -> Frame:
    check_candidates(tensor.shape[0], most)
    return Frame(tensor.shape[0], tensor.read(tensor.shape))


def _is_shared(tensor: InputTensor, spec: Input | None) -> bool:
    """Whether this is a single value of an input that the model expects once per request."""
    if spec is None or spec.scope not in ("context", "user"):
        return False
    return len(tensor.shape) == len(spec.shape) or tensor.shape[:1] == (1,)


def _shared(tensor: InputTensor, spec: Input | None) -> Any:
    """One row, whether or not the tensor has that axis."""
    shape = tensor.shape
    if shape[:1] != (1,) or (spec is not None and len(shape) == len(spec.shape)):
        shape = (1, *shape)
    return tensor.read(_squeezed(shape, spec))


def _column(tensor: InputTensor, spec: Input | None, most: int) -> Any:
    if not tensor.shape:
        raise tensor.error(f"expected one row per candidate; name a shared value {CONTEXT}NAME")
    check_candidates(tensor.shape[0], most)
    return tensor.read(_squeezed(tensor.shape, spec))


def _squeezed(shape: tuple[int, ...], spec: Input | None) -> tuple[int, ...]:
    """Clients often send single values as [n, 1]."""
    return shape[:1] if shape[1:] == (1,) and not (spec and spec.shape) else shape


def _user(tensor: InputTensor) -> Id:
    if set(tensor.shape) - {1}:
        raise tensor.error(f"expected one user, found shape {list(tensor.shape)}")
    return as_id(ids_at(as_ids(tensor.read((1,)), USER), np.arange(1))[0])
