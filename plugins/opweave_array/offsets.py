"""Blocks of a fixed size at offsets that may be fed. A new offset needs no new plan."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_array.creation import positions
from opweave_array.shapes import as_shape

_FED = "fed"  # in the place of a start that the next index tensor holds


@ow.index_map
def checked_start(starts: Operand, start: Operand, *, size: Any, negative: bool) -> Any:
    """`starts[start]`, where a `negative` start counts from `size`."""
    return (), lambda: starts[start[()].from_end(size) if negative else start[()]]


@checked_start.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.arange(5), np.array(-3), size=7, negative=True, expect=np.array(4))


@ow.index_map
def block(x: Operand, fed: Sequence[Operand], *, starts: Any, sizes: Any, negative: bool) -> Any:
    """The block of `sizes` at `starts`. Fed starts must have been checked."""
    for start, size, whole in zip(starts, sizes, x.shape, strict=True):
        if all(isinstance(n, int) for n in (size, whole)) and not isinstance(start, ow.Size):
            at = 0 if start == _FED else start + whole * (negative and start < 0)
            if not 0 <= at <= whole - size:
                raise IndexError(
                    f"a slice of {size} at index {at and start} is out of range for size {whole}"
                )

    def element(*index: Any) -> Any:
        tables, source = iter(fed), []
        for i, start, size, whole in zip(index, starts, sizes, x.shape, strict=True):
            # Clipping shows the compiler that the whole block is in range, so that rows stay contiguous.
            source.append(i + (next(tables)[()].clip(0, whole - size) if start == _FED else start % whole))
        return x[source]

    return sizes, element


@block.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(5, 7))
    yield Sample(x, [np.array(2)], starts=(_FED, -4), sizes=(2, 3), negative=True, expect=x[2:4, 3:6])


def _block_arguments(x: Tensor, starts: Sequence[Tensor], sizes: Any, negative: bool) -> tuple[Any, ...]:
    """`block`'s arguments after `x`, from scalars or from one vector of starts."""
    if any(not ow.dtypes.is_integer(start.dtype) for start in starts):
        raise TypeError("the starts must be integers")
    if len(starts) == 1 and starts[0].ndim == 1:
        ow.same_size(starts[0].shape[0], x.ndim, "{} starts do not fit {} axes")
        starts = [starts[0][axis] for axis in range(x.ndim)]
    if not len(starts) == len(sizes) == x.ndim or any(start.ndim for start in starts):
        raise ValueError(f"needs one start and one size for each of the {x.ndim} axes")
    fed, known = [], []
    for start, size, whole in zip(starts, sizes, x.shape, strict=True):
        known.append(
            np.asarray(start.attrs["value"]).item() if start.op.kind in ("constant", "size") else _FED
        )
        if known[-1] == _FED:
            fed.append(
                checked_start(positions(ow.size_from(max, whole - size + 1, 0)), start, whole, negative)
            )
    return fed, known, sizes, negative


@ow.composite(name="dynamic_slice")
def _dynamic_slice(x: Tensor, starts: Sequence[Tensor], *, sizes: Any, negative: bool) -> Tensor:
    """`dynamic_slice`, from a list of scalars or of one vector."""
    return block(x, *_block_arguments(x, starts, as_shape(sizes), negative))


@_dynamic_slice.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(5, 7))
    yield Sample(x, [np.array([2, -4])], sizes=(2, 3), negative=True, expect=x[2:4, 3:6])


@ow.composite(name="dynamic_update_slice", moves=True)
def _dynamic_update_slice(x: Tensor, update: Tensor, starts: Sequence[Tensor], *, negative: bool) -> Tensor:
    """`dynamic_update_slice`, from a list of scalars or of one vector."""
    return block.set_into(x, update, *_block_arguments(x, starts, update.shape, negative))


@_dynamic_update_slice.shape
def _(x: Tensor, _update: Tensor, _starts: Sequence[Tensor], *, negative: bool) -> ow.Spec:
    return x.spec


@_dynamic_update_slice.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, update: Tensor, starts: Sequence[Tensor], *, negative: bool) -> Any:
    outside = _dynamic_update_slice(dy, ow.zeros_like(update, dy.dtype), starts, negative)
    return outside, _dynamic_slice(dy, starts, update.shape, negative), None


@_dynamic_update_slice.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, update = rng.normal(size=7), rng.normal(size=3)
    yield Sample(x, update, [np.array(2)], negative=True, expect=np.r_[x[:2], update, x[5:]])


def _starts(start_indices: Any) -> list[Any]:
    if isinstance(start_indices, Tensor) and start_indices.op.kind == "constant":
        start_indices = start_indices.attrs["value"]
    if isinstance(start_indices, np.ndarray):
        start_indices = start_indices.tolist()
    return list(start_indices) if isinstance(start_indices, list | tuple) else [start_indices]


def dynamic_slice(
    operand: Any, start_indices: Any, slice_sizes: Any, *, allow_negative_indices: bool = True
) -> Tensor:
    """The block of `slice_sizes` at `start_indices`: a vector, or a list of numbers and scalar tensors.

    A block that does not lie within `operand` raises IndexError; it is not shifted to fit, as in JAX.
    """
    return _dynamic_slice(operand, _starts(start_indices), slice_sizes, allow_negative_indices)


def dynamic_update_slice(
    operand: Any, update: Any, start_indices: Any, *, allow_negative_indices: bool = True
) -> Tensor:
    """`operand` with `update` written at `start_indices`, which are as in `dynamic_slice`."""
    return _dynamic_update_slice(operand, update, _starts(start_indices), allow_negative_indices)
