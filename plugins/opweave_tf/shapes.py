"""Changing and measuring shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_tf.declaring import integers, raw_op


@raw_op(lambda x: Sample(x, shape=(5, -1), expect=x.reshape(5, 6)))
def Reshape(tensor: Tensor, shape: Any) -> Tensor:
    """The same elements under `shape`, in which one size may be -1."""
    return ow.reshape(tensor, shape)


@raw_op(lambda x: Sample(x, axis=-2, expect=x[:, :, None]))
def ExpandDims(input: Tensor, axis: Any) -> Tensor:
    """Adds an axis of size 1."""
    return ow.expand_dims(input, axis)


@raw_op(lambda x: Sample(x[:, None], expect=x))
def Squeeze(input: Tensor, axis: Any = ()) -> Tensor:
    """Removes the axes named, or all of size 1."""
    axes = {ow.normalize_axis(k, input.ndim) for k in integers(axis, "axis")}
    return ow.squeeze(input, sorted(axes) or None)


@raw_op(lambda x: Sample(x, perm=(1, 2, 0), expect=x.transpose(1, 2, 0)))
def Transpose(x: Tensor, perm: Any) -> Tensor:
    """Axis `i` of the result is axis `perm[i]` of `x`."""
    return ow.transpose(x, perm)


@raw_op(lambda x: Sample(x[0] + 1j * x[1], perm=(1, 0), expect=(x[0] - 1j * x[1]).T))
def ConjugateTranspose(x: Tensor, perm: Any) -> Tensor:
    """`Transpose` of the complex conjugate."""
    return ow.transpose(ow.conj(x) if ow.dtypes.is_complex(x.dtype) else x, perm)


@raw_op(lambda x: Sample(x, expect=np.array(x.shape, np.int32)))
def Shape(input: Tensor, out_type: Any = "int32") -> Tensor:
    """The sizes, as a vector."""
    return ow.shape(input, out_type)


@raw_op(lambda x: Sample([x, x[0]], out_type="int64", expect=(np.array([2, 3, 5]), np.array([3, 5]))))
def ShapeN(input: Sequence[Tensor], out_type: Any = "int32") -> list[Tensor]:
    """The `Shape` of each tensor."""
    return [ow.shape(x, out_type) for x in input]


@raw_op(lambda x: Sample(x, expect=np.int32(3)))
def Rank(input: Tensor) -> Tensor:
    """The number of axes."""
    return ow.ndim(input, "int32")


@raw_op(lambda x: Sample(x, expect=np.int32(30)))
def Size(input: Tensor, out_type: Any = "int32") -> Tensor:
    """The number of elements."""
    return ow.size(input, None, out_type)


@raw_op(lambda _: Sample(np.array([2, 0, 1]), expect=np.array([1, 2, 0])))
def InvertPermutation(x: Tensor) -> Tensor:
    """The vector `y` with `y[x[i]] = i`."""
    return ow.invert_permutation(x)


@raw_op(lambda _: Sample(np.array([3, 1]), np.array([5]), expect=(np.array([1]), np.array([0]))))
def BroadcastGradientArgs(s0: Tensor, s1: Tensor) -> Any:
    """For two shapes, the axes of their broadcast over which the gradient of each is summed."""
    return ow.broadcast_gradient_axes(s0, s1)
