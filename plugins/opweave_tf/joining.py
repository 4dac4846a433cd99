"""Joining, cutting and slicing."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_tf.declaring import listed, raw_op


@raw_op(lambda x: Sample(list(x), axis=-1, expect=np.moveaxis(x, 0, -1)))
def Pack(values: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return ow.stack(values, axis)


@raw_op(lambda x: Sample(x, num=2, expect=tuple(x)))
def Unpack(value: Tensor, num: int, axis: int = 0) -> Any:
    """The `num` slices along an axis."""
    return ow.unstack(value, axis=axis, num=num)


@raw_op(lambda x: Sample(1, [x[:, :1], x[:, 1:]], expect=x))
def Concat(concat_dim: Any, values: Sequence[Tensor]) -> Tensor:
    """Joins tensors along an axis."""
    return ow.concatenate(values, concat_dim)


@raw_op(lambda x: Sample([x[..., :2], x[..., 2:]], axis=-1, expect=x))
def ConcatV2(values: Sequence[Tensor], axis: Any) -> Tensor:
    """Joins tensors along an axis."""
    return ow.concatenate(values, axis)


@raw_op(lambda _: Sample(0, list(np.array([[2, 3], [4, 3]])), expect=tuple(np.array([[0, 0], [2, 0]]))))
def ConcatOffset(concat_dim: Any, shape: Sequence[Tensor]) -> Any:
    """Where tensors of these shapes start in their concatenation."""
    return ow.concat_offsets(shape, concat_dim)


@raw_op(lambda x: Sample(0, x, num_split=2, expect=(x[:1], x[1:])))
def Split(axis: Any, value: Tensor, num_split: int) -> Any:
    """Cuts an axis into equal pieces."""
    return ow.split(value, operator.index(num_split), axis)


@raw_op(lambda x: Sample(x, size_splits=(2, -1), axis=2, num_split=2, expect=(x[..., :2], x[..., 2:])))
def SplitV(value: Tensor, size_splits: Any, axis: Any, num_split: int) -> Any:
    """Cuts an axis into pieces of these sizes, of which one may be -1."""
    return ow.split_with_sizes(value, listed(size_splits, "size_splits", num_split), axis)


@Split.shape
@SplitV.shape
def _(value: Tensor, *, num_split: int, **_attrs: Any) -> list[ow.Spec]:
    return [ow.Spec(value.shape and (None,) * value.ndim, value.dtype)] * num_split


@ow.size_function
def _slice_size(size: int, whole: int, begin: int) -> int:
    return whole - begin if size == -1 else size


@raw_op(lambda x: Sample(x, np.array([1, 0, 2]), size=(1, 3, 2), expect=x[1:, :, 2:4]))
def Slice(input: Tensor, begin: Tensor, size: Any) -> Tensor:
    """The block of `size` at `begin`. A size of -1 reaches the end; without one, a fed `begin` is free."""
    size = listed(size, "size", input.ndim)
    if any(n == -1 or ow.is_fed(n) for n in size):
        # Here `begin` decides a shape, so its elements become sizes.
        starts = ow.zeros(begin if begin.shape == (input.ndim,) else ow.reshape(begin, input.ndim)).shape
        size = [ow.size_from(_slice_size, *axis) for axis in zip(size, input.shape, starts, strict=True)]
    return ow.dynamic_slice(input, begin, size, allow_negative_indices=False)


def _key(begin: Any, end: Any, strides: Any, *masks: int) -> tuple[Any, ...]:
    """NumPy's key for the arguments of `StridedSlice`."""
    count = len(listed(begin, "begin"))
    key: list[Any] = []
    for k, bounds in enumerate(
        zip(begin, listed(end, "end", count), listed(strides, "strides", count), strict=True)
    ):
        start, stop, step = bounds
        no_start, no_stop, ellipsis, new_axis, shrink = (operator.index(mask) >> k & 1 for mask in masks)
        if ellipsis or new_axis:
            key.append(... if ellipsis else None)
        else:
            key.append(
                start if shrink else slice(None if no_start else start, None if no_stop else stop, step)
            )
    return tuple(key)


@raw_op(lambda x: Sample(x, (1, 0, 0), (0, 0, 0), (1, 1, -2), 4, 4, 2, 0, 1, expect=x[1, ..., ::-2]))
def StridedSlice(
    input: Tensor,
    begin: Any,
    end: Any,
    strides: Any,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """Basic slicing. Bit `k` of each mask concerns item `k` of the key."""
    return input[
        _key(begin, end, strides, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    ]


@raw_op(lambda x: Sample((7,), (1,), (7,), (2,), x, expect=x @ np.eye(7)[1::2]), (3,))
def StridedSliceGrad(
    shape: Any,
    begin: Any,
    end: Any,
    strides: Any,
    dy: Tensor,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """Zeros of `shape`, with `dy` at the places that `StridedSlice` reads."""
    key = _key(begin, end, strides, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return ow.index_add(ow.zeros(shape, dy.dtype), key, dy)


@raw_op(lambda x: Sample(x, multiples=(2, 1, 3), expect=np.tile(x, (2, 1, 3))))
def Tile(input: Tensor, multiples: Any) -> Tensor:
    """Repeats the whole tensor along each axis."""
    return ow.tile(input, listed(multiples, "multiples", input.ndim))
