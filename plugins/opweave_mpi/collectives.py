"""Ops that every rank must reach in the same order.

Gradients are those of the sum of all ranks' losses. Each op is linear, and its gradient is its transpose:
a sum for a sum, a sum at the root for a broadcast, and a scattered sum for a gather.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_mpi import world

_RANK_SHIFT = 0xD1342543DE82EF95  # odd, and no small multiple of the step between a stream's counts


def all_reduce(x: Any, *, mean: bool = False) -> Tensor:
    """The sum of `x` over all ranks, or its mean."""
    return _reduced(ow.as_tensor(x), mean=mean, own_noise=False)


def batch_mean(x: Tensor) -> Tensor:
    """The mean over ranks that each have a part of a batch, so that each needs random numbers of its own."""
    return _reduced(x, mean=True, own_noise=True)


def _reduced(x: Tensor, *, mean: bool, own_noise: bool) -> Tensor:
    total = _sum(_summable(x), world.size(), own_noise)
    return _like(total / world.size() if mean else total, x)


def broadcast(x: Any, root: int = 0) -> Tensor:
    """The value that `x` has on the rank `root`."""
    if not 0 <= operator.index(root) < world.size():
        raise ValueError(f"broadcast: there is no rank {root} among {world.size()}")
    return _broadcast(x, operator.index(root))


def all_gather(x: Any) -> Tensor:
    """Every rank's `x`, stacked along a new first axis. All must have one shape."""
    return _gather(x, world.size())


def reduce_scatter(x: Any) -> Tensor:
    """On rank `r`, the sum of `x[r]` over all ranks."""
    x = ow.as_tensor(x)
    return _like(_scatter(_summable(x), world.size()), x)


def _summable(x: Tensor) -> Tensor:
    """MPI adds neither booleans nor halves."""
    return ow.astype(x, np.int64 if x.dtype == bool else ow.dtypes.computed_as(x.dtype))


def _like(total: Tensor, x: Tensor) -> Tensor:
    return ow.astype(total, x.dtype) if ow.dtypes.is_float(x.dtype) else total


def _require_ranks(ranks: int) -> None:
    if ranks != world.size():
        raise world.RankError(f"the graph was built for {ranks} rank(s), but this job has {world.size()}")


def _flat(x: np.ndarray) -> np.ndarray:
    return x.reshape(-1)


def _summed(action: str, x: np.ndarray) -> np.ndarray:
    if world.size() == 1:
        return x
    with world.meeting(action, x) as ranks:
        ranks.Allreduce(_flat(x), _flat(total := np.empty_like(x)))
    return total


def broadcast_array(x: np.ndarray, root: int) -> np.ndarray:
    """In place. `x` is contiguous."""
    if world.size() > 1:
        with world.meeting(f"broadcast from {root}", x) as ranks:
            ranks.Bcast(_flat(x).view(np.uint8), root)
    return x


@ow.op(name="all_reduce", effectful=True)
def _sum(x: Tensor, *, ranks: int, own_noise: bool = False) -> ow.Spec:
    """The sum over all ranks. With `own_noise`, the random ops behind `x` draw differently on each."""
    if own_noise and x.info.written is None:  # here, since a shape rule also runs when a file is loaded
        for stream in ow.random_streams([x]):
            stream.shift = world.rank() * _RANK_SHIFT
    return x.spec


@_sum.host
def _(x: np.ndarray, *, ranks: int, own_noise: bool) -> np.ndarray:
    _require_ranks(ranks)
    return _summed("all_reduce", x)


@_sum.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, ranks: int, own_noise: bool) -> Tensor:
    return _sum(dy, ranks)


@ow.op(name="broadcast", effectful=True)
def _broadcast(x: Tensor, *, root: int) -> ow.Spec:
    """The value on one rank."""
    return x.spec


@_broadcast.host
def _(x: np.ndarray, *, root: int) -> np.ndarray:
    return broadcast_array(x, root)


@_broadcast.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, root: int) -> Tensor:
    return _like(_sum_at(_summable(dy), root), dy)


@ow.op(name="reduce", effectful=True)
def _sum_at(x: Tensor, *, root: int) -> ow.Spec:
    """On one rank, the sum over all ranks; zero on the others."""
    return x.spec


@_sum_at.host
def _(x: np.ndarray, *, root: int) -> np.ndarray:
    total = _summed(f"reduce to {root}", x)
    return total if world.rank() == root else np.zeros_like(x)


@_sum_at.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, root: int) -> Tensor:
    return _broadcast(dy, root)


@ow.op(name="all_gather", effectful=True)
def _gather(x: Tensor, *, ranks: int) -> ow.Spec:
    """The values on all ranks, stacked."""
    return ow.Spec((ranks, *x.shape), x.dtype)


@_gather.host
def _(x: np.ndarray, *, ranks: int) -> np.ndarray:
    _require_ranks(ranks)
    if ranks == 1:
        return x[None]
    with world.meeting("all_gather", x) as others:
        stacked = np.empty((ranks, *x.shape), x.dtype)
        others.Allgather(_flat(x).view(np.uint8), _flat(stacked).view(np.uint8))
    return stacked


@_gather.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, ranks: int) -> Tensor:
    return _like(_scatter(_summable(dy), ranks), dy)


@ow.op(name="reduce_scatter", effectful=True)
def _scatter(x: Tensor, *, ranks: int) -> ow.Spec:
    """The sum over all ranks of the slice that has this rank's number."""
    if not x.ndim:
        raise ValueError("needs a first axis with a slice for each rank")
    ow.same_size(x.shape[0], ranks)
    return ow.Spec(x.shape[1:], x.dtype)


@_scatter.host
def _(x: np.ndarray, *, ranks: int) -> np.ndarray:
    _require_ranks(ranks)
    if ranks == 1:
        return x[0]
    with world.meeting("reduce_scatter", x) as others:
        others.Reduce_scatter_block(_flat(x), _flat(own := np.empty(x.shape[1:], x.dtype)))
    return own


@_scatter.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, ranks: int) -> Tensor:
    return _gather(dy, ranks)


def _alone(op: ow.Op, result: Any, **attrs: int) -> None:
    """The checker runs on one rank."""

    @op.samples
    def _(rng: np.random.Generator) -> Iterator[Sample]:
        yield Sample(x := rng.normal(size=(1, 3)), expect=x[result], **attrs)


_alone(_sum, ..., ranks=1)
_alone(_broadcast, ..., root=0)
_alone(_sum_at, ..., root=0)
_alone(_gather, None, ranks=1)
_alone(_scatter, 0, ranks=1)
