"""Distances between sequences of symbols."""

from collections.abc import Iterator

import numpy as np

import opweave as ow
from opweave import Sample, Tensor


@ow.op
def edit_distance(
    hypothesis: Tensor,
    truth: Tensor,
    hypothesis_lengths: Tensor | None = None,
    truth_lengths: Tensor | None = None,
    *,
    normalize: bool = False,
) -> ow.Spec:
    """The Levenshtein distance between sequences along the last axis, which end at their lengths if given.

    The result is float32. With `normalize` it is divided by the truth's length; 0 / 0 is 0.
    """
    if not hypothesis.ndim or not truth.ndim:
        raise ValueError("the sequences need at least one axis")
    lengths = [n.shape for n in (hypothesis_lengths, truth_lengths) if n is not None]
    return ow.Spec(ow.broadcast_shapes(hypothesis.shape[:-1], truth.shape[:-1], *lengths), np.float32)


def _lengths(sequences: np.ndarray, given: np.ndarray | None) -> np.ndarray:
    width = sequences.shape[-1]
    if given is not None and (outside := given[(given < 0) | (given > width)]).size:
        raise IndexError(f"edit_distance: the length {outside[0]} is out of range for size {width}")
    return np.asarray(width if given is None else given, np.int64)


@edit_distance.host
def _(
    hypothesis: np.ndarray,
    truth: np.ndarray,
    hypothesis_lengths: np.ndarray | None,
    truth_lengths: np.ndarray | None,
    *,
    normalize: bool,
) -> np.ndarray:
    ends, wanted = _lengths(hypothesis, hypothesis_lengths), _lengths(truth, truth_lengths)
    batch = np.broadcast_shapes(hypothesis.shape[:-1], truth.shape[:-1], ends.shape, wanted.shape)
    steps = np.arange(truth.shape[-1] + 1)
    # row[..., j] is the distance from the hypothesis so far to the first j symbols of the truth.
    row = np.broadcast_to(steps, (*batch, len(steps)))
    for i in range(ends.max(initial=0)):
        new = row + 1
        new[..., 1:] = np.minimum(new[..., 1:], row[..., :-1] + (truth != hypothesis[..., i, None]))
        new = np.minimum.accumulate(new - steps, -1) + steps  # insertions
        row = np.where((i < ends)[..., None], new, row)
    distance = np.take_along_axis(row, np.broadcast_to(wanted, batch)[..., None], -1)[..., 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(distance > 0, distance / wanted, 0) if normalize else distance


edit_distance.no_gradient()


@edit_distance.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    kitten, sitting = (np.array([list(word)] * 2) for word in (b"kitten", b"sitting"))
    yield Sample(kitten, sitting, np.array([6, 0]), np.array([7, 2]), expect=np.array([3, 2], np.float32))
