"""A tensor's shape as a tensor. These fold to constants when a plan is made, and compute nothing."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor


@ow.composite(name="shape")
def _shape(a: Tensor, *, dtype: Any) -> Tensor:
    """`shape`, once the rank is known."""
    return ow.constant(a.shape, dtype)


@_shape.shape
def _(a: Tensor, *, dtype: Any) -> ow.Spec:
    return ow.Spec((None,), dtype)


@_shape.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(rng.normal(size=(3, 5)), dtype="int64", expect=np.array([3, 5]))


@ow.composite(name="size")
def _size(a: Tensor, *, of: Any, dtype: Any) -> Tensor:
    """Once the rank is known: with `of="rank"` that rank, and else the number of elements along `of`."""
    count = a.ndim if of == "rank" else math.prod(a.shape[k] for k in ow.normalize_axes(of, a.ndim))
    return ow.constant(count, dtype)


@_size.shape
def _(a: Tensor, *, of: Any, dtype: Any) -> ow.Spec:
    return ow.Spec((), dtype)


@_size.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    for of, count in (("rank", 2), (None, 15), (-1, 5)):
        yield Sample(rng.normal(size=(3, 5)), of=of, dtype="int64", expect=np.array(count))


_shape.no_gradient()
_size.no_gradient()


def shape(a: Any, dtype: Any = "int64") -> Tensor:
    """The sizes of `a` as a vector. Unlike `a.shape`, it works while the rank is unknown."""
    a = ow.as_tensor(a)
    return _shape(a, ow.as_dtype(dtype).name) if a.shape is None else ow.constant(a.shape, dtype)


def size(a: Any, axis: Any = None, dtype: Any = "int64") -> Tensor:
    """The number of elements of `a`, or along `axis`, as a scalar tensor."""
    return _size(a, axis, ow.as_dtype(dtype).name)


def ndim(a: Any, dtype: Any = "int64") -> Tensor:
    """The rank of `a` as a scalar tensor."""
    return _size(a, "rank", ow.as_dtype(dtype).name)


def sizes_of(a: Tensor) -> Any:
    """The shape of `a` as an attribute takes it, even while its rank is unknown."""
    return shape(a) if a.shape is None else a.shape
