"""Moving blocks of pixels to the batch or the channel axis, and back."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_tf.declaring import of_rank, raw_op
from opweave_tf.layouts import four_axes, from_nhwc, padding_of, spatial, to_nhwc

_IMAGE, _NONE = (2, 4, 6, 3), ((0, 0), (0, 0))


def _corners(x: np.ndarray, axis: int) -> np.ndarray:
    """The four places of the 2 by 2 blocks, joined along an axis."""
    return np.concatenate([x[:, i::2, j::2] for i, j in np.ndindex(2, 2)], axis)


@raw_op(lambda x: Sample(x, paddings=_NONE, block_size=2, expect=_corners(x, 0)), _IMAGE)
def SpaceToBatch(input: Tensor, paddings: Any, block_size: int) -> Tensor:
    """Pads an image, and makes each place in its square blocks a batch."""
    return ow.space_to_batch(of_rank(input, 4, "input"), (block_size, block_size), paddings)


@raw_op(lambda x: Sample(x, block_shape=(2, 2), paddings=_NONE, expect=_corners(x, 0)), _IMAGE)
def SpaceToBatchND(input: Tensor, block_shape: Any, paddings: Any) -> Tensor:
    """`SpaceToBatch` for blocks of any shape and rank."""
    return ow.space_to_batch(input, block_shape, paddings)


@raw_op(lambda x: Sample(_corners(x, 0), crops=((1, 0), (0, 2)), block_size=2, expect=x[:, 1:, :4]), _IMAGE)
def BatchToSpace(input: Tensor, crops: Any, block_size: int) -> Tensor:
    """The inverse of `SpaceToBatch`."""
    return ow.batch_to_space(of_rank(input, 4, "input"), (block_size, block_size), crops)


@raw_op(lambda x: Sample(_corners(x, 0), block_shape=(2, 2), crops=_NONE, expect=x), _IMAGE)
def BatchToSpaceND(input: Tensor, block_shape: Any, crops: Any) -> Tensor:
    """The inverse of `SpaceToBatchND`."""
    return ow.batch_to_space(input, block_shape, crops)


@raw_op(lambda x: Sample(x, block_size=2, expect=_corners(x, 3)), _IMAGE)
def SpaceToDepth(input: Tensor, block_size: int, data_format: str = "NHWC") -> Tensor:
    """Makes each square block one pixel, whose channels are the block's pixels in turn."""
    return from_nhwc(ow.space_to_depth(to_nhwc(input, data_format), block_size), data_format)


@raw_op(lambda x: Sample(_corners(x, 3), block_size=2, expect=x), _IMAGE)
def DepthToSpace(input: Tensor, block_size: int, data_format: str = "NHWC") -> Tensor:
    """The inverse of `SpaceToDepth`."""
    return from_nhwc(ow.depth_to_space(to_nhwc(input, data_format), block_size), data_format)


@raw_op(lambda x: Sample(x, (1, 2, 2, 1), (1, 2, 2, 1), (1, 1, 1, 1), "VALID", expect=_corners(x, 3)), _IMAGE)
def ExtractImagePatches(images: Tensor, ksizes: Any, strides: Any, rates: Any, padding: str) -> Tensor:
    """Every window of an image as one pixel."""
    window = spatial(ksizes, "ksizes"), spatial(strides, "strides"), spatial(rates, "rates")
    return ow.extract_patches(images, *window, padding_of(padding))


ExtractImagePatches.shape(four_axes)
