"""The same elements under another shape or order of axes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor


def as_shape(shape: Any) -> tuple[Any, ...]:
    """One integer or several as a tuple."""
    items = shape if isinstance(shape, tuple) else (shape,)
    if not all(isinstance(item, int | ow.Size) for item in items):
        hint = "; take an unknown size from a tensor's shape" if items is shape and None in items else ""
        raise TypeError(f"needs an integer or a list of integers, not {shape!r}{hint}")
    return items


def replaced(items: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    """A shape or an index with `new` in the place of one axis."""
    return (*items[:axis], *new, *items[axis + 1 :])


def broadcast_index(shape: Sequence[Any], index: Sequence[Any]) -> list[Any]:
    """Where a tensor of `shape`, broadcast, has the element at `index`."""
    return [0 if size == 1 else i for size, i in zip(shape, index[len(index) - len(shape) :], strict=True)]


def at_least_zero(size: Any) -> Any:
    """max(size, 0), which for a sum of sizes is that sum."""
    if isinstance(size, ow.Size) and not ow.is_fed(size) and min(size.terms.values()) > 0:
        return size
    return ow.size_from(max, size, 0)


@ow.size_function
def _quotient(size: int, parts: int) -> int:
    if parts < 1 or size % parts:
        raise ValueError(f"a size of {size} does not divide evenly by {parts}")
    return size // parts


def exact_quotient(size: Any, parts: Any) -> Any:
    """size / parts, which must be whole."""
    if isinstance(parts, int) and parts > 0 and size // parts * parts == size:
        return size // parts
    return ow.size_from(_quotient, size, parts)


def _completed(size: Any, *shape: Any) -> int:
    """The size that -1 stands for."""
    others = math.prod(n for n in shape if n != -1)
    if not others or size % others:
        raise ValueError(f"{size} elements do not fit the shape {shape}")
    return size // others


@ow.size_function
def _fed_size(wanted: int, size: int, *shape: int) -> int:
    return _completed(size, *shape) if wanted == -1 else wanted


@ow.index_map
def reshape(x: Operand, *, shape: Any) -> Any:
    """The elements in row-major order under `shape`, in which one size may be -1."""
    shape = as_shape(shape)
    if shape.count(-1) > 1:
        raise ValueError(f"the shape {shape} has more than one -1")
    if -1 in shape:
        others = math.prod(n for n in shape if n != -1)
        known = isinstance(x.size, int) and isinstance(others, int)
        missing = _completed(x.size, *shape) if known or others == 0 else x.size // others
        shape = tuple(missing if n == -1 else n for n in shape)
    else:
        shape = tuple(ow.size_from(_fed_size, n, x.size, *shape) if ow.is_fed(n) else n for n in shape)
    ow.same_size(x.size, math.prod(shape), f"{{}} elements do not fit the shape {shape}")
    return shape, lambda *index: x.viewed((x.size,))[ow.ravel_index(index, shape)]


@reshape.variant
def _(x: Any, shape: Any, *, order: str | None = None, copy: bool | None = None) -> Tensor:
    # No tensor changes, so a view and a copy cannot be told apart.
    if order not in (None, "C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    if order != "F":
        return reshape(x, shape)
    return transpose(reshape(transpose(x), tuple(shape)[::-1] if np.iterable(shape) else shape))


@reshape.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 2, 5))
    yield Sample(x, shape=(5, -1), expect=x.reshape(5, 6))


def ravel(a: Any, order: str | None = "C") -> Tensor:
    """The elements along one axis: in row-major order, or with `order="F"` in column-major order."""
    return reshape(a, -1) if order == "C" else reshape(a, -1, order=order)


@ow.index_map
def expand_dims(a: Operand, *, axis: Any) -> Any:
    """`a` with a new axis of size 1 at each place that `axis` names in the result."""
    rank = a.ndim + len(as_shape(axis))
    axes, sizes = ow.normalize_axes(as_shape(axis), rank), iter(a.shape)
    shape = [1 if k in axes else next(sizes) for k in range(rank)]
    return shape, lambda *index: a[[i for k, i in enumerate(index) if k not in axes]]


@expand_dims.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    yield Sample(x, axis=(-1, 1), expect=np.expand_dims(x, (-1, 1)))


@ow.index_map
def squeeze(a: Operand, *, axis: Any = None) -> Any:
    """`a` without the axes named, which must have size 1; by default without all such axes."""
    if axis is None:
        axis = tuple(k for k, size in enumerate(a.shape) if int(size) == 1)
    axes = ow.normalize_axes(axis, a.ndim)
    for k in axes:
        ow.same_size(a.shape[k], 1, f"cannot squeeze axis {k}, whose size is {{}} and not {{}}")
    kept = [k for k in range(a.ndim) if k not in axes]
    return [a.shape[k] for k in kept], lambda *index: a.viewed([a.shape[k] for k in kept])[index]


@squeeze.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(1, 3, 1, 5))
    yield Sample(x, expect=x.squeeze())
    yield Sample(x, axis=-2, expect=x.squeeze(-2))


@ow.index_map
def transpose(a: Operand, *, axes: Any = None) -> Any:
    """Axis `i` of the result is axis `axes[i]` of `a`. By default the axes are reversed."""
    order = tuple(reversed(range(a.ndim))) if axes is None else ow.normalize_axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(f"the axes {axes} must name each of the {a.ndim} axes once")
    return [a.shape[axis] for axis in order], lambda *index: a[[index[order.index(k)] for k in range(a.ndim)]]


@transpose.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 2, 5))
    yield Sample(x, axes=(1, -1, 0), expect=x.transpose(1, 2, 0))


permute_dims = transpose


@ow.composite
def matrix_transpose(x: Tensor) -> Tensor:
    """Swaps the last two axes."""
    if x.ndim < 2:
        raise ValueError("needs at least two axes")
    return transpose(x, (*range(x.ndim - 2), -1, -2))


@matrix_transpose.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 2, 5))
    yield Sample(x, expect=x.mT)


@ow.composite
def swapaxes(a: Tensor, *, axis1: int, axis2: int) -> Tensor:
    """Swaps two axes."""
    first, second = (ow.normalize_axis(axis, a.ndim) for axis in (axis1, axis2))
    return transpose(a, [{first: second, second: first}.get(k, k) for k in range(a.ndim)])


@swapaxes.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 2, 5))
    yield Sample(x, axis1=0, axis2=-1, expect=x.swapaxes(0, -1))


@ow.composite
def moveaxis(a: Tensor, *, source: Any, destination: Any) -> Tensor:
    """Moves axes to new places. The others keep their order."""
    old, new = (ow.normalize_axes(as_shape(axes), a.ndim) for axes in (source, destination))
    if len(old) != len(new):
        raise ValueError("source and destination must name equally many axes")
    others = (k for k in range(a.ndim) if k not in old)
    return transpose(a, [old[new.index(k)] if k in new else next(others) for k in range(a.ndim)])


@moveaxis.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 2, 5))
    yield Sample(x, source=0, destination=-1, expect=np.moveaxis(x, 0, -1))


@ow.index_map
def broadcast_to(x: Operand, *, shape: Any) -> Any:
    """`x` repeated along its axes of size 1, and along new leading axes, to fill `shape`."""
    shape = as_shape(shape)
    extra = len(shape) - x.ndim
    if extra < 0:
        raise ValueError(f"cannot broadcast to the fewer axes of {shape}")
    for size, wanted in zip(x.shape, shape[extra:], strict=True):
        if isinstance(size, int) and size != 1:
            ow.same_size(size, wanted, f"cannot broadcast to {shape}")
    return shape, lambda *index: x[broadcast_index(x.shape, index)]


@broadcast_to.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 1))
    yield Sample(x, shape=(2, 3, 5), expect=np.broadcast_to(x, (2, 3, 5)))


@ow.composite(name="broadcast_arrays")
def _broadcast_arrays(arrays: Sequence[Tensor]) -> list[Tensor]:
    """`broadcast_arrays`, of a list."""
    shape = ow.broadcast_shapes(*(x.shape for x in arrays))
    return [broadcast_to(x, shape) for x in arrays]


@_broadcast_arrays.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    arrays = [rng.normal(size=(3, 1)), rng.normal(size=5)]
    yield Sample(arrays, expect=np.broadcast_arrays(*arrays))


def broadcast_arrays(*args: Any) -> tuple[Tensor, ...]:
    """Each tensor, broadcast to the shape that they have together."""
    return _broadcast_arrays(args) if args else ()
