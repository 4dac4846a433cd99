"""Batch norm and group norm. Instance norm arrives as a batch norm of one example with many channels."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.images import widened
from opweave_torch.table import expected, operator

Maybe = Tensor | None


class _Moments(NamedTuple):
    mean: Tensor
    variance: Tensor


def _moments(x: Tensor, average: Callable[[Tensor], Tensor], spread: Callable[[Tensor], Tensor]) -> _Moments:
    """Return moments in float64. `average` reduces a tensor like `x`, and `spread` broadcasts its result."""
    wide = ow.astype(x, np.float64)
    mean = average(wide)
    if x.dtype == np.float64:
        return _Moments(mean, average(ow.square(wide - spread(mean))))
    # One pass is enough: what cancels in float64 is less than rounding the mean to float32 loses.
    variance = average(ow.square(wide)) - mean * mean
    return _Moments(mean, ow.where(variance < 0, 0, variance))


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    """Make values of shape (channels,) or (batch, channels) broadcast against `x`."""
    return ow.reshape(ow.astype(values, x.dtype), (*values.shape, *(1,) * (x.ndim - 2)))


def _times(factor: Tensor, weight: Maybe) -> Tensor:
    return factor if weight is None else factor * ow.astype(weight, factor.dtype)


def _normalized(x: Tensor, mean: Tensor, inverse: Tensor, weight: Maybe, bias: Maybe) -> Tensor:
    y = (x - _by_channel(mean, x)) * _by_channel(_times(inverse, weight), x)
    return y if bias is None else y + _by_channel(bias, x)


def _count(x: Tensor, axes: Sequence[int]) -> Any:
    """At least 1, so that an empty batch gives zeros."""
    return ow.size_from(max, math.prod(x.shape[axis] for axis in axes), 1)


def _batch_axes(x: Tensor) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


@operator("aten._native_batch_norm_legit_functional")
def batch_norm(
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_variance: Maybe,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Maybe]:
    """Return the result, the mean and inverse deviation that it used, and the new running statistics."""
    x, axes = widened(x), _batch_axes(x)
    if not training:
        if running_mean is None or running_variance is None:
            raise UnsupportedError("batch norm without statistics, outside training")
        inverse = ow.rsqrt(ow.astype(running_variance, x.dtype) + epsilon)
        unused = [ow.zeros(spec.shape, spec.dtype) for spec in expected()[1:3]]
        return [_normalized(x, running_mean, inverse, weight, bias), *unused, running_mean, running_variance]
    count = _count(x, axes)
    own = _moments(x, lambda terms: ow.sum(terms, axes) / count, lambda mean: _by_channel(mean, x))
    mean, inverse = ow.astype(own.mean, x.dtype), ow.astype(_inverse(own.variance, epsilon), x.dtype)
    news = (running_mean, own.mean), (running_variance, own.variance * count / (count - 1))
    running = [None if old is None else (1 - momentum) * old + momentum * new for old, new in news]
    return [_normalized(x, mean, inverse, weight, bias), mean, inverse, *running]


def _inverse(variance: Tensor, epsilon: float) -> Tensor:
    """As in PyTorch, a constant channel with no epsilon gives 0."""
    return ow.rsqrt(variance + epsilon) if epsilon != 0 else ow.where(variance == 0, 0, ow.rsqrt(variance))


@operator("aten.native_batch_norm", "aten._native_batch_norm_legit.default")
def _(x: Tensor, weight: Maybe, bias: Maybe, mean: Maybe, variance: Maybe, training: bool, *rest: Any) -> Any:
    if training and (mean is not None or variance is not None):
        raise UnsupportedError("it updates its running statistics in place")
    return batch_norm(x, weight, bias, mean, variance, training, *rest)[:3]


@operator("aten._native_batch_norm_legit.no_stats")
def _(x: Tensor, weight: Maybe, bias: Maybe, *rest: Any) -> Any:
    return batch_norm(x, weight, bias, None, None, *rest)[:3]


@operator("aten._native_batch_norm_legit_no_training")
def _(x: Tensor, weight: Maybe, bias: Maybe, mean: Tensor, variance: Tensor, *rest: Any) -> Any:
    return batch_norm(x, weight, bias, mean, variance, False, *rest)[:3]


@operator("aten._batch_norm_with_update_functional")
def _(x: Tensor, weight: Maybe, bias: Maybe, mean: Tensor, variance: Tensor, *rest: Any) -> Any:
    found = batch_norm(x, weight, bias, mean, variance, True, *rest)
    return [*found[:3], ow.zeros(0, np.uint8), *found[3:]]  # only cuDNN has a reserve


@operator("aten._batch_norm_no_update")
def _(x: Tensor, weight: Maybe, bias: Maybe, mean: Maybe, variance: Maybe, *rest: Any) -> Any:
    return [*batch_norm(x, weight, bias, mean, variance, False, *rest)[:3], ow.zeros(0, np.uint8)]


@operator("aten.native_batch_norm_backward", "aten.batch_norm_backward")
def _(
    dy: Tensor,
    x: Tensor,
    weight: Maybe,
    running_mean: Any,
    running_variance: Any,
    mean: Any,
    inverse: Any,
    training: bool,
    epsilon: float,
    wanted: Sequence[bool],
    _reserve: Maybe = None,
) -> list[Maybe]:
    dy, x, axes = widened(dy), widened(x), _batch_axes(x)
    if not training:
        mean, inverse = running_mean, ow.rsqrt(ow.astype(running_variance, x.dtype) + epsilon)
    inverse, deviations = ow.astype(inverse, x.dtype), x - _by_channel(mean, x)
    d_bias, d_weight = ow.sum(dy, axes), ow.sum(dy * deviations, axes) * inverse
    if training:
        count = _count(x, axes)
        dy = dy - _by_channel(d_bias / count, x) - deviations * _by_channel(d_weight * inverse / count, x)
    return _only(wanted, dy * _by_channel(_times(inverse, weight), x), d_weight, d_bias)


def _only(wanted: Sequence[bool], *gradients: Tensor) -> list[Maybe]:
    return [gradient if needed else None for gradient, needed in zip(gradients, wanted, strict=True)]


class _Groups:
    """Sums go over the pixels first and over a group's channels after, which suits either layout."""

    def __init__(self, x: Tensor, groups: int) -> None:
        self.pixels = tuple(range(2, x.ndim))
        self._shape = (x.shape[0], groups, x.shape[1] // groups)
        self._count = ow.size_from(max, math.prod(x.shape[1:]) // groups, 1)
        self._channels = x.shape[:2]

    def mean(self, sums: Tensor) -> Tensor:
        """Return each group's mean, from each channel's sum."""
        return ow.sum(ow.reshape(sums, self._shape), 2) / self._count

    def repeated(self, values: Tensor) -> Tensor:
        """Return each group's value for each of its channels."""
        return ow.reshape(ow.broadcast_to(values[..., None], self._shape), self._channels)


@operator("aten.native_group_norm")
def _(
    x: Tensor, weight: Maybe, bias: Maybe, _n: Any, _c: Any, _pixels: Any, count: int, epsilon: float
) -> Any:
    x, groups = widened(x), _Groups(x, count)
    own = _moments(
        x,
        lambda terms: groups.mean(ow.sum(terms, groups.pixels)),
        lambda m: _by_channel(groups.repeated(m), x),
    )
    mean, inverse = ow.astype(own.mean, x.dtype), ow.astype(ow.rsqrt(own.variance + epsilon), x.dtype)
    return _normalized(x, groups.repeated(mean), groups.repeated(inverse), weight, bias), mean, inverse


@operator("aten.native_group_norm_backward")
def _(dy: Tensor, x: Tensor, mean: Tensor, inverse: Tensor, weight: Maybe, *rest: Any) -> list[Maybe]:
    *_, count, wanted = rest
    dy, x, groups = widened(dy), widened(x), _Groups(x, count)
    inverse, deviations = ow.astype(inverse, x.dtype), x - _by_channel(groups.repeated(mean), x)
    sums, products = ow.sum(dy, groups.pixels), ow.sum(dy * deviations, groups.pixels)
    shift, slope = (groups.mean(_times(each, weight)) * inverse for each in (sums, products))
    shift, slope, inverse = map(groups.repeated, (shift, slope * inverse * inverse, inverse))
    dx = (
        dy * _by_channel(_times(inverse, weight), x)
        - _by_channel(shift, x)
        - deviations * _by_channel(slope, x)
    )
    return _only(wanted, dx, ow.sum(products * inverse, 0), ow.sum(sums, 0))
