"""Ops whose sizes depend on data unless they are given, and their kin. None of them has a gradient."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor


@ow.op
def flatnonzero(a: Tensor) -> ow.Spec:
    """The row-major positions of the elements that are not zero. `size` is as for `nonzero`."""
    return ow.Spec((None,), np.int64)


@flatnonzero.host
def _(a: np.ndarray) -> np.ndarray:
    return np.flatnonzero(a)


@flatnonzero.variant
def _(a: Any, *, size: Any = None, fill_value: Any = None) -> Tensor:
    if size is None:
        if fill_value is not None:
            raise ValueError("fill_value needs size")
        return flatnonzero(a)
    found = first_true(ow.astype(ow.ravel(a), bool), size)
    return ow.where(found < 0, ow.as_tensor(0 if fill_value is None else fill_value, np.int64), found)


@flatnonzero.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([[0, 4, 0], [2, 0, 1]]), expect=np.array([1, 3, 5]))


@ow.op(core_axes=1)
def first_true(mask: Tensor, *, size: Any) -> ow.Spec:
    """Along the last axis, the first `size` places where `mask` holds, and then -1."""
    if mask.dtype != bool or not mask.ndim or not isinstance(size, int | ow.Size):
        raise TypeError(f"needs booleans along an axis, and an integer size, not {size!r}")
    return ow.Spec((*mask.shape[:-1], size), np.int64)


@first_true.cpu
def _(masks: Any, out: Any, *, part: Any) -> None:
    length, size = np.uint64(masks.shape[1]), np.uint64(out.shape[1])
    for row in ow.share(part, len(masks)):
        mask, places, count = masks[row], out[row], np.uint64(0)
        for i in range(length):
            if count == size:
                break
            places[count] = i  # the next one overwrites it unless it counts, so no branch goes by the data
            count += np.uint64(mask[i])
        for i in range(count, size):
            places[i] = -1


@first_true.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    mask = np.array([[0, 1, 0], [1, 1, 1], [0, 0, 0]], bool)
    yield Sample(mask, size=2, expect=np.array([[1, -1], [0, 1], [-1, -1]]))


def nonzero(a: Any, *, size: Any = None, fill_value: Any = None) -> tuple[Tensor, ...]:
    """For each axis, the indices of the elements that are not zero. With `size`, no Python has to count them.

    They are then cut to `size`, or padded with `fill_value`: 0, another number, or one for each axis.
    """
    a = ow.as_tensor(a)
    if not a.shape:
        raise ow.ShapeError(f"nonzero: {a!r} must have a known rank of at least 1")
    flat = flatnonzero(a, size=size, fill_value=None if fill_value is None else -1)
    rest, found = flat, []
    for length in a.shape[:0:-1]:
        found.append(rest % length)
        rest = rest // length
    indices = (rest, *reversed(found))
    if fill_value is None:
        return indices
    fills = fill_value if isinstance(fill_value, tuple | list) else [fill_value] * a.ndim
    if len(fills) != a.ndim:
        raise ValueError(
            f"nonzero: fill_value must be a number, or one for each of {a.ndim} axes, not {fills}"
        )
    return tuple(
        ow.where(flat < 0, ow.as_tensor(fill, np.int64), i) for fill, i in zip(fills, indices, strict=True)
    )


@ow.op
def isin(
    element: Tensor, test_elements: Tensor, *, assume_unique: bool = False, invert: bool = False
) -> ow.Spec:
    """For each of `element`, whether it is among `test_elements`."""
    return ow.Spec(element.shape, bool)


@isin.host
def _(element: np.ndarray, test_elements: np.ndarray, *, assume_unique: bool, invert: bool) -> np.ndarray:
    return np.isin(element, test_elements, assume_unique, invert)


@isin.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([3, 1, 4]), np.array([4, 3]), expect=np.array([True, False, True]))


@ow.op
def setdiff1d(ar1: Tensor, ar2: Tensor, *, assume_unique: bool = False) -> ow.Spec:
    """The values of `ar1` that `ar2` lacks: sorted and once each, or with `assume_unique` as they come."""
    return ow.Spec((None,), ar1.dtype)


@setdiff1d.host
def _(ar1: np.ndarray, ar2: np.ndarray, *, assume_unique: bool) -> np.ndarray:
    values = ar1.ravel() if assume_unique else np.unique(ar1)
    return values[np.isin(values, ar2, invert=True)]


setdiff1d.no_gradient()


@setdiff1d.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([5, 3, 1, 5]), np.array([3]), expect=np.array([1, 5]))


@ow.op
def broadcast_gradient_axes(first: Tensor, second: Tensor) -> tuple[ow.Spec, ow.Spec]:
    """For two shapes, the axes of their broadcast over which the gradient of each is summed."""
    if first.ndim != 1 or second.ndim != 1:
        raise ValueError("each shape must be a vector")
    return ow.Spec((None,), first.dtype), ow.Spec((None,), first.dtype)


@broadcast_gradient_axes.host
def _(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    rank = 0 if np.array_equal(first, second) else len(np.broadcast_shapes(tuple(first), tuple(second)))
    return [np.flatnonzero(np.r_[[1] * (rank - len(s)), s][:rank] == 1) for s in (first, second)]


@broadcast_gradient_axes.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([2, 3, 1]), np.array([5]), expect=(np.array([2]), np.array([0, 1])))
