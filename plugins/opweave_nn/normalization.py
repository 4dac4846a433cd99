"""Batch, layer, group and RMS norm. Results have the dtype of `x`, and statistics at least float32."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_nn.operands import float_dtype, refuse_complex, require_shape, widened

_HIDES_UNDERFLOW = 1e-12  # beside such an epsilon, squares that underflow do not count


class _Moments(NamedTuple):
    """Of `values = (x - center) / scale`. Normalising those gives the same as normalising `x`."""

    values: Tensor
    mean: Tensor
    variance: Tensor
    center: Tensor
    scale: Tensor


def _moments(x: Tensor, axes: tuple[int, ...], epsilon: float = 1.0) -> _Moments:
    """E[v²] - E[v]² cannot cancel, since E[v] is only what rounding the center has left."""
    refuse_complex(x.dtype)
    center, scale = ow.center_and_scale(x, axes)
    scale = ow.maximum(scale, 1 if epsilon >= _HIDES_UNDERFLOW else math.sqrt(epsilon))
    values = (x - center) * (1 / scale)
    # At least 1, or an empty batch would put NaN into the gradient of the scale.
    count = ow.size_from(max, math.prod(x.shape[axis] for axis in axes), 1)
    mean, mean_square = (ow.sum(terms, axes, keepdims=True) / count for terms in (values, ow.square(values)))
    return _Moments(values, mean, mean_square - mean * mean, center, scale)


def _standardizing(x: Tensor, axes: tuple[int, ...], epsilon: float) -> tuple[Tensor, Tensor]:
    """Deviations from the mean, and the factor that gives them a variance of 1."""
    own = _moments(widened(x), axes, _checked(epsilon))
    return own.values - own.mean, ow.rsqrt(own.variance + epsilon / own.scale / own.scale)


def _batch_axes(x: Tensor) -> tuple[int, ...]:
    if x.ndim < 2:
        raise ValueError("x must have a batch axis first and a channel axis last")
    return tuple(range(x.ndim - 1))


def _parameter(value: Tensor | None, name: str, x: Tensor, axes: tuple[int, ...]) -> Any:
    """A scalar or a tensor with the sizes of `x` on these axes, made ready to broadcast against `x`."""
    if value is None:
        return None
    refuse_complex(x.dtype, value.dtype)
    value = ow.astype(value, widened(x).dtype)
    if not value.ndim:
        return value
    value = require_shape(value, [x.shape[axis] for axis in axes], name)
    return ow.reshape(value, [size if axis in axes else 1 for axis, size in enumerate(x.shape)])


def _checked(epsilon: float) -> float:
    if not epsilon >= 0:
        raise ValueError(f"epsilon must not be negative, but is {epsilon}")
    return epsilon


@ow.composite
def batch_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the uncorrected variance of each channel, which is the last axis; zeros for no rows."""
    own = _moments(widened(x), _batch_axes(x))
    mean, variance = own.center + own.mean * own.scale, own.variance * own.scale * own.scale
    return ow.reshape(mean, x.shape[-1:]), ow.reshape(variance, x.shape[-1:])


@batch_moments.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 2, 5))
    yield Sample(x, expect=(x.mean((0, 1)), x.var((0, 1))))


@ow.composite
def batch_norm(
    x: Tensor,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    """(x - mean) / √(variance + epsilon) * scale + offset for each channel, which is the last axis.

    Without `mean` and `variance` it uses the batch's own, as in training. `batch_moments(x)` gives those for
    moving averages, and is computed only once. With them it uses what it is given, as in inference.
    """
    if (mean is None) != (variance is None):
        raise ValueError("give both mean and variance, or neither")
    axes, channels = _batch_axes(x), (x.ndim - 1,)
    if mean is None:
        deviations, factor = _standardizing(x, axes, epsilon)
    else:
        deviations = widened(x) - _parameter(mean, "mean", x, channels)
        factor = ow.rsqrt(_parameter(variance, "variance", x, channels) + _checked(epsilon))
    y = deviations * (factor if scale is None else factor * _parameter(scale, "scale", x, channels))
    return ow.astype(y if offset is None else y + _parameter(offset, "offset", x, channels), float_dtype(x))


@batch_norm.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, (scale, offset, mean, variance) = rng.normal(size=(3, 2, 5)), rng.uniform(0.5, 2, size=(4, 5))
    own = (x - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + 1e-5)
    yield Sample(x, scale, offset, expect=own * scale + offset)
    given = (x - mean) / np.sqrt(variance + 0.1)
    yield Sample(x, scale, offset, mean, variance, expect=given * scale + offset, epsilon=0.1)


@ow.composite
def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    *,
    axis: Any = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """(x - mean) / √(variance + epsilon) * scale + offset, with the mean and variance taken over `axis`.

    `scale` and `offset` are scalars, or have the sizes of `x` on that axis or those axes.
    """
    axes = tuple(sorted(ow.normalize_axes(axis, x.ndim)))
    deviations, factor = _standardizing(x, axes, epsilon)
    y = deviations * factor
    y = y if scale is None else y * _parameter(scale, "scale", x, axes)
    return ow.astype(y if offset is None else y + _parameter(offset, "offset", x, axes), float_dtype(x))


@ow.composite
def group_norm(
    x: Tensor,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    *,
    groups: Any,
    epsilon: float = 1e-5,
) -> Tensor:
    """`layer_norm` of each example's pixels and each of `groups` runs of channels, which are the last axis.

    `scale` and `offset` are scalars, or one for each channel. One group for each channel is instance norm.
    """
    pixels, channels = _batch_axes(x)[1:], (x.ndim - 1,)
    if not (isinstance(groups, ow.Size) or (isinstance(groups, int) and groups > 0)):
        raise ValueError(f"groups must be a positive integer, not {groups!r}")
    width = x.shape[-1] // groups
    ow.same_size(x.shape[-1], width * groups, f"{{}} channels do not divide into {groups} groups")
    deviations, factor = _standardizing(
        ow.reshape(x, (*x.shape[:-1], groups, width)), (*pixels, x.ndim), epsilon
    )
    y = ow.reshape(deviations * factor, x.shape)
    y = y if scale is None else y * _parameter(scale, "scale", x, channels)
    return ow.astype(y if offset is None else y + _parameter(offset, "offset", x, channels), float_dtype(x))


@group_norm.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, (scale, offset) = rng.normal(size=(2, 5, 2, 3)), rng.normal(size=(2, 6))
    y = (x - x.mean((1, 3), keepdims=True)) / np.sqrt(x.var((1, 3), keepdims=True) + 1e-5)
    yield Sample(x.reshape(2, 5, 6), scale, offset, expect=y.reshape(2, 5, 6) * scale + offset, groups=2)


@ow.composite
def rms_norm(x: Tensor, scale: Tensor | None = None, *, axis: Any = -1, epsilon: float = 1e-5) -> Tensor:
    """x / √(mean(x²) + epsilon) * scale, with the mean over `axis`. `scale` is as for `layer_norm`."""
    refuse_complex(x.dtype)
    axes, wide = tuple(sorted(ow.normalize_axes(axis, x.ndim))), widened(x)
    count, limits = ow.size_from(max, math.prod(x.shape[a] for a in axes), 1), np.finfo(wide.dtype)
    # In units of the row's size, squares neither overflow nor vanish.
    least = 1 if _checked(epsilon) >= _HIDES_UNDERFLOW else max(math.sqrt(epsilon), float(limits.tiny))
    unit = ow.stop_gradient(ow.clip(ow.sum(abs(wide), axes, True) / count, least, 1 / float(limits.tiny)))
    values = wide * (1 / unit)
    y = values * ow.rsqrt(ow.sum(ow.square(values), axes, True) / count + epsilon / unit / unit)
    return ow.astype(y if scale is None else y * _parameter(scale, "scale", x, axes), float_dtype(x))


@rms_norm.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, scale = 3 * rng.normal(size=(3, 7)), rng.normal(size=7)
    yield Sample(x, scale, expect=x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 0.1) * scale, epsilon=0.1)


@batch_norm.shape
@group_norm.shape
@rms_norm.shape
@layer_norm.shape
def _(x: Tensor, *_parameters: Any, **_attrs: Any) -> ow.Spec:
    return ow.Spec(x.shape, float_dtype(x))


@layer_norm.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, (scale, offset) = rng.normal(size=(3, 2, 7)), rng.normal(size=(2, 7))
    rows = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    yield Sample(x, scale, offset, expect=rows * scale + offset)
    planes = (x - x.mean((0, 2), keepdims=True)) / np.sqrt(x.var((0, 2), keepdims=True) + 0.1)
    offset = rng.normal(size=(3, 7))
    yield Sample(x, None, offset, expect=planes + offset[:, None], axis=(0, 2), epsilon=0.1)
