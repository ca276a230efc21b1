"""Questions about index arrays, which stand for every way of moving a tensor's elements."""

import numpy as np

from shortlist.inputs.frame import Array

Shape = tuple[int, ...]


def positions(shape: Shape) -> Array:
    """The index that moves nothing."""
    return np.arange(int(np.prod(shape))).reshape(shape)


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def in_order(index: Array) -> bool:
    return bool(np.array_equal(index.ravel(), np.arange(index.size)))


def steady_axes(values: Array) -> frozenset[int]:
    """The axes along which nothing changes."""
    return frozenset(
        axis for axis in range(values.ndim) if (values == values.take([0], axis)).all()
    )


def first_along(values: Array, axes: frozenset[int]) -> Array:
    """Cut these axes to a length of one."""
    return values[(*(slice(1 if at in axes else None) for at in range(values.ndim)), ...)]


def compact(values: Array) -> Array:
    """The smallest array that broadcasts to this one."""
    return first_along(values, steady_axes(values))


def distinct(values: Array) -> tuple[Array, Array]:
    """The distinct values in order of first appearance, and each element's place among them."""
    found, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return found[order], np.argsort(order)[inverse].reshape(values.shape)


def as_transpose(index: Array) -> tuple[Shape, list[int]] | None:
    """The shape and permutation with which a transpose gives this index, if one does."""
    index = index.squeeze()
    strides = [int(index.take(1, axis).flat[0]) for axis in range(index.ndim)]
    order = np.argsort(strides)[::-1]
    if not in_order(index.transpose(order)):
        return None
    return index.transpose(order).shape, np.argsort(order).tolist()


def block_length(index: Array, size: int) -> int:
    """The longest aligned runs into which both the index and a source of `size` elements divide."""
    flat = index.ravel()
    starts = np.flatnonzero(np.diff(flat, prepend=-2) != 1)
    return int(np.gcd.reduce([size, flat.size, *starts, *flat[starts]]))


def marked_positions(mask: Array) -> Array:
    """In order, and with the mask's axes if the marks fill a box, so that broadcasts still show."""
    every = range(mask.ndim)
    along = [np.flatnonzero(mask.any(tuple(set(every) - {axis}))) for axis in every]
    box: Array = positions(mask.shape)[np.ix_(*along)]
    return box.squeeze() if box.size == np.count_nonzero(mask) else np.flatnonzero(mask)
