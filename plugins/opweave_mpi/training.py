"""Data-parallel training: every rank has the whole model and a part of each batch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave_mpi import world
from opweave_mpi.collectives import all_reduce, batch_mean, broadcast_array

_BUCKET_BYTES = 1 << 22


class DataParallel:
    """Wraps an optimizer so that it steps along the mean of all ranks' gradients.

    Building the updates gives the variables the values that they have on rank 0. The random ops behind the
    gradients, such as dropout, draw other numbers on each rank.
    """

    def __init__(self, optimizer: Any, *, bucket_bytes: int = _BUCKET_BYTES) -> None:
        self.optimizer, self.bucket_bytes = optimizer, bucket_bytes

    @property
    def variables(self) -> list[ow.Variable]:
        return self.optimizer.variables

    def named_variables(self) -> dict[str, ow.Variable]:
        return self.optimizer.named_variables()

    def updates(
        self, loss: ow.Tensor, variables: Iterable[ow.Variable], *, weight: Any = None
    ) -> dict[ow.Variable, ow.Tensor]:
        """`weight` is this rank's in the mean, such as its rows where batches differ in size."""
        variables = list(dict.fromkeys(variables))
        return self.apply(ow.gradients(loss, variables), variables, weight=weight)

    def apply(
        self, gradients: Iterable[ow.Tensor], variables: Iterable[ow.Variable], *, weight: Any = None
    ) -> dict[ow.Variable, ow.Tensor]:
        variables = list(variables)
        means = mean_in_buckets(list(gradients), weight=weight, bucket_bytes=self.bucket_bytes)
        updates = self.optimizer.apply(means, variables)
        synchronize(variables)
        return updates


def mean_in_buckets(
    tensors: Sequence[ow.Tensor], *, weight: Any = None, bucket_bytes: int = _BUCKET_BYTES
) -> list[ow.Tensor]:
    """The mean of each over all ranks. Small tensors of one dtype travel together, up to `bucket_bytes`."""
    if world.size() == 1:
        return list(tensors)
    if unknown := [t for t in tensors if t.shape is None or not all(type(n) is int for n in t.shape)]:
        raise ow.ShapeError(f"mean_in_buckets: the sizes of {unknown[0]!r} must be known")
    means = list(tensors)
    with ow.scope("mpi"):
        if weight is not None:
            weight = ow.astype(weight, "float64")
            weight = weight / all_reduce(weight, mean=True)
        for bucket in _buckets(tensors, bucket_bytes):
            flat = ow.concatenate([tensors[n].reshape(-1) for n in bucket])
            if weight is not None:  # the loss of an empty batch is NaN
                flat = ow.where(weight == 0, 0, flat * ow.astype(weight, flat.dtype))
            flat = batch_mean(flat)
            ends = itertools.accumulate(tensors[n].size for n in bucket)
            for n, end in zip(bucket, ends, strict=True):
                means[n] = flat[end - tensors[n].size : end].reshape(tensors[n].shape)
    return means


def _buckets(tensors: Sequence[ow.Tensor], most: int) -> Iterator[list[int]]:
    """Positions, from the last on, which is the order in which a backward pass makes gradients."""
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
        bucket: list[int] = []
        filled = 0
        for n in reversed([n for n, tensor in enumerate(tensors) if tensor.dtype == dtype]):
            nbytes = tensors[n].size * dtype.itemsize
            if bucket and filled + nbytes > most:
                yield bucket
                bucket, filled = [], 0
            bucket.append(n)
            filled += nbytes
        yield bucket


def synchronize(variables: Iterable[ow.Variable], root: int = 0) -> None:
    """Give the variables, now, the values that they have on the rank `root`."""
    for variable in variables if world.size() > 1 else ():
        variable.assign(broadcast_array(np.array(variable.numpy(), order="C"), root))


def shard(*arrays: Any) -> tuple[np.ndarray, ...]:
    """This rank's rows of each array. So that all ranks take equally many steps, the first few may repeat."""
    data = ow.train.as_data_set(*arrays)
    rows = world.rank() + world.size() * np.arange(-(-len(data[0]) // world.size()))
    return tuple(array[rows % len(array)] for array in data)
