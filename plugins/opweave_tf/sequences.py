"""The distance between sequences that are given as sparse tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_tf.declaring import listed, raw_op


@ow.op
def dense_sequences(indices: Tensor, values: Tensor, *, shape: Any) -> tuple[ow.Spec, ow.Spec]:
    """The rows of a sparse tensor, each packed to the front and padded with zeros, and their lengths."""
    if indices.ndim != 2 or values.ndim != 1 or len(shape) < 2:
        raise ValueError("needs a matrix of indices, a vector of values, and a shape of two or more sizes")
    ow.same_size(indices.shape[0], values.shape[0], "{} indices do not fit {} values")
    ow.same_size(indices.shape[1], len(shape), "{} indices for each value do not fit {} axes")
    return ow.Spec(shape, values.dtype), ow.Spec(shape[:-1], np.int64)


@dense_sequences.host
def _(indices: np.ndarray, values: np.ndarray, *, shape: Any) -> tuple[np.ndarray, np.ndarray]:
    if (outside := indices[((indices < 0) | (indices >= shape)).any(1)]).size:
        raise IndexError(f"EditDistance: index {outside[0].tolist()} is out of range for the shape {shape}")
    dense, present = np.zeros(shape, values.dtype), np.zeros(shape, bool)
    dense[*indices.T], present[*indices.T] = values, True
    return np.take_along_axis(dense, np.argsort(~present, -1, kind="stable"), -1), present.sum(-1)


dense_sequences.no_gradient()

_SPARSE = np.array([[0, 0], [0, 2], [1, 1]]), np.array([7, 8, 9])


@dense_sequences.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(*_SPARSE, shape=(2, 3), expect=(np.array([[7, 8, 0], [9, 0, 0]]), np.array([2, 1])))


@raw_op(
    lambda _: Sample(
        *_SPARSE, (2, 3), _SPARSE[0], np.array([7, 9, 9]), (2, 3), expect=np.array([0.5, 0], "f4")
    )
)
def EditDistance(
    hypothesis_indices: Tensor,
    hypothesis_values: Tensor,
    hypothesis_shape: Any,
    truth_indices: Tensor,
    truth_values: Tensor,
    truth_shape: Any,
    normalize: bool = True,
) -> Tensor:
    """The Levenshtein distance between each pair of sequences, by default over the truth's length."""
    rank = len(listed(hypothesis_shape, "hypothesis_shape"))
    pairs = zip(hypothesis_shape, listed(truth_shape, "truth_shape", rank), strict=True)
    shape = [ow.size_from(max, *pair) for pair in pairs]
    hypothesis, hypothesis_lengths = dense_sequences(hypothesis_indices, hypothesis_values, shape)
    truth, truth_lengths = dense_sequences(truth_indices, truth_values, shape)
    return ow.edit_distance(hypothesis, truth, hypothesis_lengths, truth_lengths, normalize)


@EditDistance.shape
def _(*_tensors: Tensor, **_attrs: Any) -> ow.Spec:
    return ow.Spec(None, np.float32)
