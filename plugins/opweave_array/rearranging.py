"""Repeating elements, and reordering them along their axes."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_array.gathering import gather
from opweave_array.joining import concatenate, cut
from opweave_array.shapes import as_shape, broadcast_to, expand_dims, ravel, replaced, reshape


@ow.composite
def tile(A: Tensor, *, reps: Any) -> Tensor:  # noqa: N803 (NumPy's name)
    """`A` as a whole, repeated `reps[k]` times along each axis. The two are aligned at their last axes."""
    rank = max(A.ndim, len(as_shape(reps)))
    counts, sizes = (((1,) * rank + given)[len(given) :] for given in (as_shape(reps), A.shape))
    pairs = list(zip(counts, sizes, strict=True))
    copies = broadcast_to(reshape(A, [n for size in sizes for n in (1, size)]), sum(pairs, ()))
    return reshape(copies, [count * size for count, size in pairs])


@tile.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    yield Sample(x, reps=(2, 1, 3), expect=np.tile(x, (2, 1, 3)))


@ow.composite
def repeat(a: Tensor, *, repeats: Any, axis: int | None = None) -> Tensor:
    """Each slice along an axis, or each element, `repeats` times: one number for all, or one for each."""
    a = ravel(a) if axis is None or not a.ndim else a
    axis, counts = ow.normalize_axis(0 if axis is None else axis, a.ndim), as_shape(repeats)
    size = a.shape[axis]
    if len(counts) == 1:
        copies = broadcast_to(expand_dims(a, axis + 1), replaced(a.shape, axis, size, counts[0]))
        return reshape(copies, replaced(a.shape, axis, size * counts[0]))
    ow.same_size(size, len(counts), "an axis of size {} does not fit {} repeats")
    return gather(a, np.repeat(np.arange(len(counts)), np.fromiter(map(operator.index, counts), int)), axis)


@repeat.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    for repeats in (2, (2, 0, 3)):
        yield Sample(x, repeats=repeats, axis=0, expect=np.repeat(x, repeats, 0))


@ow.index_map
def flip(m: Operand, *, axis: Any = None) -> Any:
    """`m` in reverse order along the axes named; by default along all."""
    axes = ow.normalize_axes(axis, m.ndim)
    return m.shape, lambda *index: m[[m.shape[k] - 1 - i if k in axes else i for k, i in enumerate(index)]]


@flip.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 2, 5))
    yield Sample(x, axis=(0, -1), expect=np.flip(x, (0, -1)))


def _moves(shifts: int, axis: Any, rank: int) -> list[tuple[int, int]]:
    """Which shift goes along which axis. One of either broadcasts against several of the other."""
    axes = [ow.normalize_axis(k, rank) for k in as_shape(0 if axis is None else axis)]
    (count,) = ow.broadcast_shapes((shifts,), (len(axes),))
    return [(k % shifts, axes[k % len(axes)]) for k in range(count)]


@ow.size_function
def _wrapped(shift: int, size: int) -> int:
    return shift % size if size else 0


@ow.composite(name="roll")
def _roll(a: Tensor, *, shift: Any, axis: Any) -> Tensor:
    """`roll` by known amounts, as pieces that swap places, since those are copied in vectors."""
    rolled = ravel(a) if axis is None else a
    for which, along in _moves(len(as_shape(shift)), axis, rolled.ndim):
        size = rolled.shape[along]
        by = ow.size_from(_wrapped, as_shape(shift)[which], size)
        rolled = concatenate(cut(rolled, along, (size - by, by))[::-1], along)
    return reshape(rolled, a.shape)


@_roll.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    yield Sample(x, shift=(1, -7), axis=(0, 1), expect=np.roll(x, (1, -7), (0, 1)))


@ow.index_map
def roll_by(a: Operand, shift: Operand, *, axis: Any) -> Any:
    """`roll` by the amounts in a tensor."""
    shape = (a.size,) if axis is None else a.shape
    if shift.ndim > 1:
        raise ValueError("shift must be a scalar or a vector")
    _moves(shift.size if isinstance(shift.size, int) else 1, axis, len(shape))  # checks the axes early

    def element(*index: Any) -> Any:
        source = [ow.ravel_index(index, a.shape)] if axis is None else list(index)
        for which, k in _moves(shift.size, axis, len(shape)):
            source[k] = (source[k] - shift.viewed((shift.size,))[which] % shape[k]) % shape[k]
        return a.viewed(shape)[source]

    return a.shape, element


@roll_by.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    yield Sample(x, np.array(4), axis=None, expect=np.roll(x, 4))
    yield Sample(x, np.array([1, -7]), axis=(0, 1), expect=np.roll(x, (1, -7), (0, 1)))


def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    """`a` shifted along axes, or as if flattened, and wrapped around. A fed shift needs no new plan."""
    return (roll_by if isinstance(shift, Tensor) else _roll)(a, shift, axis)


@ow.index_map
def reverse_sequence(x: Operand, lengths: Operand, *, axis: int = 1, batch_axis: int = 0) -> Any:
    """Reverses the first `lengths[b]` slices along `axis`, for each place `b` along `batch_axis`."""
    axis, batch_axis = ow.normalize_axes((axis, batch_axis), x.ndim)
    if lengths.ndim != 1:
        raise ValueError("lengths must be a vector")
    ow.same_size(x.shape[batch_axis], lengths.shape[0], "{} sequences do not fit {} lengths")

    def element(*index: Any) -> Any:
        i, length = index[axis], lengths[index[batch_axis]]
        # A negative length stands as an index, to be reported.
        source = (length < 0).choose(length, (i < length).choose(length - 1 - i, i))
        return x[replaced(index, axis, source)]

    return x.shape, element


@reverse_sequence.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(2, 5))
    yield Sample(x, np.array([3, 5]), expect=np.stack([x[0, [2, 1, 0, 3, 4]], x[1, ::-1]]))
