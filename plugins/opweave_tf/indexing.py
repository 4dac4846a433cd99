"""Gathers and scatters. A negative index is out of range."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_tf.declaring import chosen, of_rank, raw_op

_ROWS = np.array([[1], [0], [1]])


def _mode(policy: str) -> str:
    return chosen(
        policy, "bad_indices_policy", {"": "raise", "DEFAULT": "raise", "ERROR": "raise", "IGNORE": "drop"}
    )


@raw_op(lambda x: Sample(x, _ROWS, expect=x[_ROWS]))
def Gather(params: Tensor, indices: Tensor, validate_indices: bool = True) -> Tensor:
    """The rows at `indices`, which are always checked."""
    return ow.gather(params, indices)


@raw_op(lambda x: Sample(x, _ROWS, axis=-1, expect=x[..., _ROWS]))
def GatherV2(params: Tensor, indices: Tensor, axis: Any, batch_dims: int = 0) -> Tensor:
    """The slices at `indices` along an axis. The first `batch_dims` axes of both tensors are paired."""
    return ow.gather(params, indices, axis, batch_dims)


@raw_op(lambda x: Sample(x, _ROWS, expect=x[_ROWS[:, 0]]))
def GatherNd(params: Tensor, indices: Tensor, bad_indices_policy: str = "") -> Tensor:
    """For each row of `indices`, the slice `params[*row]`."""
    return ow.gather_nd(params, indices, _mode(bad_indices_policy))


@raw_op(lambda x: Sample(_ROWS, x, shape=(2, 5), expect=np.stack([x[1], x[0] + x[2]])), (3, 5))
def ScatterNd(indices: Tensor, updates: Tensor, shape: Any, bad_indices_policy: str = "") -> Tensor:
    """Zeros of `shape`, with `updates` added to the slices that the rows of `indices` name."""
    return ow.scatter_nd(indices, updates, shape, _mode(bad_indices_policy))


@raw_op(lambda x: Sample(x[:2], _ROWS, x, expect=x[:2] + np.stack([x[1], x[0] + x[2]])), (3, 5))
def ScatterNdNonAliasingAdd(
    input: Tensor, indices: Tensor, updates: Tensor, bad_indices_policy: str = ""
) -> Tensor:
    """`input` with `updates` added to the slices that the rows of `indices` name."""
    return ow.scatter_nd_add(input, indices, updates, _mode(bad_indices_policy))


@raw_op(lambda x: Sample(x, np.array([1, -1, 1]), num_segments=2, expect=np.array([0, x[0] + x[2]])), (3,))
def UnsortedSegmentSum(data: Tensor, segment_ids: Tensor, num_segments: Any) -> Tensor:
    """Row `k` is the sum of the slices whose id is `k`. Slices with a negative id are left out."""
    return ow.segment_sum(data, segment_ids, num_segments)


@raw_op(lambda x: Sample([np.array([2, 0]), np.array(1)], [x[:2], x[2]], expect=x[[1, 2, 0]]), (3, 5))
def DynamicStitch(indices: Sequence[Tensor], data: Sequence[Tensor]) -> Tensor:
    """`result[indices[k][i]] = data[k][i]`, where the last wins."""
    return ow.dynamic_stitch(indices, data)


@raw_op(
    lambda _: Sample(np.array([5, 3, 5]), np.array([3]), expect=(np.array([5, 5]), np.array([0, 2], "i4")))
)
def ListDiff(x: Tensor, y: Tensor, out_idx: Any = "int32") -> tuple[Tensor, Tensor]:
    """The elements of `x` that are not in `y`, and their positions."""
    kept = ow.flatnonzero(ow.isin(of_rank(x, 1, "x"), of_rank(y, 1, "y"), invert=True))
    return ow.stop_gradient(ow.take(x, kept)), ow.astype(kept, out_idx)
