"""Padding and reversing."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_tf.declaring import chosen, integers, like_first, listed, of_rank, raw_op

_WIDTHS = ((0, 1), (2, 0), (1, 3))
_MODES = {"REFLECT": "reflect", "SYMMETRIC": "symmetric"}


def _pairs(paddings: Any, x: Tensor) -> list[Any]:
    return [listed(pair, "each of paddings", 2) for pair in listed(paddings, "paddings", x.ndim)]


@raw_op(lambda x: Sample(x, paddings=_WIDTHS, expect=np.pad(x, _WIDTHS)))
def Pad(input: Tensor, paddings: Any) -> Tensor:
    """Adds zeros before and after each axis."""
    return ow.pad(input, _pairs(paddings, input))


@raw_op(lambda x: Sample(x, _WIDTHS, np.array(0.5), expect=np.pad(x, _WIDTHS, constant_values=0.5)))
def PadV2(input: Tensor, paddings: Any, constant_values: Tensor) -> Tensor:
    """Adds a scalar, which gets a gradient, before and after each axis."""
    return ow.pad(
        input, _pairs(paddings, input), constant_values=of_rank(constant_values, 0, "constant_values")
    )


@raw_op(lambda x: Sample(x, paddings=_WIDTHS, mode="REFLECT", expect=np.pad(x, _WIDTHS, "reflect")))
def MirrorPad(input: Tensor, paddings: Any, mode: str) -> Tensor:
    """Adds a mirrored border, which with "SYMMETRIC" repeats the edge and with "REFLECT" does not."""
    return ow.pad(input, _pairs(paddings, input), chosen(mode, "mode", _MODES))


@raw_op(
    lambda x: Sample(x, paddings=((2, 0),), mode="SYMMETRIC", expect=x @ np.eye(3)[[1, 0, 0, 1, 2]]), (5,)
)
def MirrorPadGrad(input: Tensor, paddings: Any, mode: str) -> Tensor:
    """The gradient of `MirrorPad`: folds the border back onto the inside."""
    return ow.pad_gradient(input, _pairs(paddings, input), chosen(mode, "mode", _MODES))


@raw_op(lambda x: Sample(x, dims=(True, False, True), expect=x[::-1, :, ::-1]))
def Reverse(tensor: Tensor, dims: Any) -> Tensor:
    """Reverses the axes for which `dims` is true."""
    return ow.flip(tensor, [axis for axis, on in enumerate(integers(dims, "dims", tensor.ndim)) if on])


@raw_op(lambda x: Sample(x, axis=(-1,), expect=x[..., ::-1]))
def ReverseV2(tensor: Tensor, axis: Any) -> Tensor:
    """Reverses the axes named."""
    return ow.flip(tensor, integers(axis, "axis"))


Reverse.shape(like_first)
ReverseV2.shape(like_first)


@raw_op(lambda x: Sample(x, np.array([2, 0]), seq_dim=1, expect=np.stack([x[0, [1, 0, 2]], x[1]])))
def ReverseSequence(input: Tensor, seq_lengths: Tensor, seq_dim: int, batch_dim: int = 0) -> Tensor:
    """Reverses the first `seq_lengths[b]` slices of each sequence `b`."""
    return ow.reverse_sequence(input, seq_lengths, seq_dim, batch_dim)
