"""Tensors made from a shape. Where NumPy would give float64 by default, these give float32."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_array.devices import placed_on
from opweave_array.measures import sizes_of
from opweave_array.shapes import (
    as_shape,
    at_least_zero,
    broadcast_arrays,
    broadcast_to,
    moveaxis,
    replaced,
    reshape,
)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """`fill_value`, which may be a tensor, broadcast to `shape`."""

    def filled(dtype: Any) -> Tensor:
        return broadcast_to(ow.as_tensor(fill_value, dtype), shape)

    with placed_on(device):
        return ow.default_floats(filled, fill_value) if dtype is None else filled(dtype)


def zeros(shape: Any, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """Zeros of `shape`."""
    return full(shape, 0.0, "float32" if dtype is None else dtype, device=device)


def ones(shape: Any, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """Ones of `shape`."""
    return full(shape, 1.0, "float32" if dtype is None else dtype, device=device)


def empty(shape: Any, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """Zeros of `shape`, since a tensor cannot be filled later."""
    return zeros(shape, dtype, device=device)


def full_like(
    a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: str | None = None
) -> Tensor:
    """`fill_value` in the shape and dtype of `a`."""
    a = ow.as_tensor(a)
    shape, dtype = sizes_of(a) if shape is None else shape, a.dtype if dtype is None else dtype
    return full(shape, fill_value, dtype, device=device)


@ow.composite
def zeros_like(a: Tensor, *, dtype: Any = None, shape: Any = None) -> Tensor:
    """Zeros in the shape and dtype of `a`."""
    return full_like(a, 0, dtype, shape=shape)


@ow.composite
def ones_like(a: Tensor, *, dtype: Any = None, shape: Any = None) -> Tensor:
    """Ones in the shape and dtype of `a`."""
    return full_like(a, 1, dtype, shape=shape)


@zeros_like.shape
@ones_like.shape
def _(a: Tensor, *, dtype: Any, shape: Any) -> ow.Spec:
    return (
        full_like(a, 0, dtype).spec if shape is None else ow.Spec(None, a.dtype if dtype is None else dtype)
    )


zeros_like.no_gradient()
ones_like.no_gradient()


@zeros_like.variant
def _(a: Any, dtype: Any = None, shape: Any = None, *, device: str | None = None) -> Tensor:
    with placed_on(device):
        return zeros_like(a, dtype, shape)


@ones_like.variant
def _(a: Any, dtype: Any = None, shape: Any = None, *, device: str | None = None) -> Tensor:
    with placed_on(device):
        return ones_like(a, dtype, shape)


def empty_like(prototype: Any, dtype: Any = None, *, shape: Any = None, device: str | None = None) -> Tensor:
    """Zeros in the shape and dtype of `prototype`."""
    return zeros_like(prototype, dtype, shape, device=device)


@zeros_like.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(rng.normal(size=(3, 5)), expect=np.zeros((3, 5)))


@ones_like.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(rng.normal(size=(3, 5)), dtype="int32", expect=np.ones((3, 5), np.int32))


@ow.index_map
def positions(*, shape: Any) -> Any:
    """0, 1, 2, ... as int64, in row-major order under `shape`."""
    return as_shape(shape), lambda *index: ow.ravel_index(index, as_shape(shape))


@positions.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(shape=(3, 5), expect=np.arange(15).reshape(3, 5))


@ow.composite
def positions_like(x: Tensor) -> Tensor:
    """`positions` in the shape of `x`."""
    return positions(x.shape)


@positions_like.shape
def _(x: Tensor) -> ow.Spec:
    return ow.Spec(x.shape, np.int64)


@positions_like.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(rng.normal(size=(3, 5)), expect=np.arange(15).reshape(3, 5))


def positions_along(size: Any, axis: int, rank: int) -> Tensor:
    """0 to `size` along one axis of `rank`, to broadcast along the others."""
    return positions(replaced((1,) * rank, axis, size))


@ow.size_function
def _steps(start: Any, stop: Any, step: Any) -> int:
    if step == 0:
        raise ValueError("the step must not be 0")
    whole = all(isinstance(n, int) for n in (start, stop, step))
    return max(-((start - stop) // step) if whole else math.ceil((stop - start) / step), 0)


@ow.size_function
def _whole(number: float) -> int:
    """NumPy casts a range's first two values, and goes on in steps of their difference."""
    return int(number)


def arange(
    start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: str | None = None
) -> Tensor:
    """`start`, `start + step`, ... up to but without `stop`. `arange(n)` counts from 0 to below `n`."""
    build = functools.partial(_arange, start, stop, step)
    with placed_on(device):
        return ow.default_floats(build, start, stop, step) if dtype is None else build(dtype)


@ow.composite(name="arange")
def _arange(*, start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """`arange`, as an ordinary tensor."""
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    whole = all(isinstance(n, int | ow.Size) for n in (start, stop, step))
    count = at_least_zero(stop - start) if whole and step == 1 else ow.size_from(_steps, start, stop, step)
    if dtype is not None and ow.dtypes.is_integer(ow.as_dtype(dtype)) and not whole:
        start, step = (
            ow.size_from(_whole, start),
            ow.size_from(_whole, start + step) - ow.size_from(_whole, start),
        )
        whole = True
    values = ow.as_tensor(positions(count), np.int64 if whole else np.float64)
    values = values if step == 1 else values * step
    values = values if start == 0 else values + start
    return ow.as_tensor(values, ("int64" if whole else "float32") if dtype is None else dtype)


@_arange.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(start=7, expect=np.arange(7))
    yield Sample(start=1, stop=-1, step=-0.3, dtype="float64", expect=np.arange(1, -1, -0.3))


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    *,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    device: str | None = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, along a new axis. The ends may be tensors."""
    given = [ow.as_tensor(end).dtype for end in (start, stop) if hasattr(end, "dtype")]
    numbers = [end for end in (start, stop) if isinstance(end, complex)]
    common = np.result_type(*ow.floating(*given or [np.dtype("float32")]), *numbers)
    ends = [ow.as_tensor(end, np.promote_types(common, np.float64)) for end in (start, stop)]

    def spaced(dtype: Any) -> Tensor:
        values = _linspace(*ends, num, endpoint, ow.as_dtype(common if dtype is None else dtype).name)
        return values if axis == 0 else moveaxis(values, 0, axis)

    with placed_on(device):
        values = ow.default_floats(spaced, start, stop) if dtype is None else spaced(dtype)
    if not retstep:
        return values
    steps = num - 1 if endpoint else num
    first, last = (end if type(end) in (int, float, complex) else ow.as_tensor(end) for end in (start, stop))
    return values, math.nan if isinstance(steps, int) and steps < 1 else (last - first) / steps


@ow.composite(name="linspace")
def _linspace(start: Tensor, stop: Tensor, *, num: Any, endpoint: bool, dtype: str) -> Tensor:
    """`linspace`, from ends in double precision."""
    at = positions_along(num, 0, max(start.ndim, stop.ndim) + 1)
    steps = ow.size_from(max, num - 1 if endpoint else num, 1)
    values = ow.where(at == steps, stop, start + at * ((stop - start) / steps))
    return ow.astype(ow.floor(values) if ow.dtypes.is_integer(np.dtype(dtype)) else values, dtype)


@_linspace.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    ends = rng.normal(size=3), rng.normal(size=())
    yield Sample(*ends, num=7, endpoint=True, dtype="float64", expect=np.linspace(*ends, 7))


def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Coordinate grids from vectors. With `indexing="xy"` the first two axes are swapped, as in a plot."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = [1 - k if k < 2 <= len(xi) and indexing == "xy" else k for k in range(len(xi))]
    lines = [reshape(x, replaced((1,) * len(xi), axis, -1)) for x, axis in zip(xi, axes, strict=True)]
    return tuple(lines) if sparse else broadcast_arrays(*lines)
