"""Activations, softmax and dropout. At a kink each has the gradient that PyTorch gives it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.operands import cast, choose, reduced_axes, widened
from opweave_torch.table import expected, operator, pullback, random_key


def _gradient(function: Callable[..., Tensor], upstream: Tensor, x: Tensor, *arguments: Any) -> Tensor:
    return pullback(lambda x: function(x, *arguments), [widened(x)], widened(upstream))[0]


@operator("aten.relu.default")
def _(x: Tensor) -> Tensor:
    return ow.nn.relu(x)


@operator("aten.threshold.default")
def _(x: Tensor, threshold: Any, value: Any) -> Tensor:
    return choose(widened(x) <= threshold, cast(value, x.dtype), x)


@operator("aten.threshold_backward.default")
def _(upstream: Tensor, x: Tensor, threshold: Any) -> Tensor:
    return choose(widened(x) <= threshold, 0, upstream)


@operator("aten.hardtanh.default")
def _clamped(x: Tensor, low: Any, high: Any) -> Tensor:
    low, high = cast(low, x.dtype), cast(high, x.dtype)
    return choose((x >= high) | (low > high) & (x == x), high, choose(x <= low, low, x))


@operator("aten.hardtanh_backward.default")
def _(upstream: Tensor, x: Tensor, low: Any, high: Any) -> Tensor:
    return choose((widened(x) > low) & (widened(x) < high), upstream, 0)


@operator("aten.hardsigmoid.default")
def _hardsigmoid(x: Tensor) -> Tensor:
    return ow.nn.relu6(widened(x) + 3) / 6


@operator("aten.hardsigmoid_backward.default")
def _(upstream: Tensor, x: Tensor) -> Tensor:
    return choose(abs(x) < 3, widened(upstream) * (1 / 6), 0)


@operator("aten.hardswish.default")
def _(x: Tensor) -> Tensor:
    return widened(x) * ow.nn.relu6(widened(x) + 3) * (1 / 6)


@operator("aten.hardswish_backward.default")
def _(upstream: Tensor, x: Tensor) -> Tensor:
    return choose(x <= -3, 0, widened(upstream) * choose(x >= 3, 1, widened(x) * (1 / 3) + 0.5))


@operator("aten.leaky_relu.default", "aten._prelu_kernel.default")
def _leaky_relu(x: Tensor, slope: Any) -> Tensor:
    return choose(x > 0, widened(x), widened(x) * slope)


@operator("aten.rrelu_with_noise_functional.default")
def _(x: Tensor, noise: Tensor, low: Any, high: Any, training: bool, generator: Any = None) -> Any:
    if not training:
        return _leaky_relu(x, (low + high) / 2), noise
    if generator is not None:
        raise UnsupportedError("opweave cannot draw from a generator of PyTorch's")
    slopes = choose(x > 0, 1, ow.random.uniform(low, high, x.shape, widened(x).dtype, key=random_key()))
    return x * slopes, slopes


@operator("aten.elu.default")
def _elu(x: Tensor, alpha: Any, scale: Any = 1, input_scale: Any = 1) -> Tensor:
    x = widened(x)
    return ow.where(x > 0, x * scale, ow.expm1(x * input_scale) * (alpha * scale))


@operator("aten.celu.default")
def _(x: Tensor, alpha: Any) -> Tensor:
    if not isinstance(alpha, Tensor) and alpha == 0:
        raise UnsupportedError("celu divides by its alpha, which is 0")
    return _elu(x, alpha, 1, 1 / alpha)


@operator("aten.hardshrink.default")
def _(x: Tensor, limit: Any) -> Tensor:
    return choose(abs(x) <= limit, 0, x)


@operator("aten.softshrink.default")
def _(x: Tensor, limit: Any) -> Tensor:
    return choose(abs(x) <= limit, 0, choose(x > 0, x - limit, x + limit))


@operator("aten.hardshrink_backward.default", "aten.softshrink_backward.default")
def _(upstream: Tensor, x: Tensor, limit: Any) -> Tensor:
    return choose(abs(x) > limit, upstream, 0)


@operator("aten.sigmoid.default")
def _(x: Tensor) -> Tensor:
    return ow.nn.sigmoid(ow.astype(x, expected().dtype))


@operator("aten.sigmoid_backward.default")
def _(upstream: Tensor, y: Tensor) -> Tensor:
    slope = (1 - widened(y)) * widened(y)
    return widened(upstream) * (ow.conj(slope) if ow.dtypes.is_complex(y.dtype) else slope)


@operator("aten.log_sigmoid_forward.default")
def _(x: Tensor) -> Any:
    """The second result is what PyTorch's own backward kernel would read."""
    kept = ow.exp(-abs(x)) if len(expected()[1].shape) == x.ndim else ow.zeros(expected()[1].shape)
    return -ow.nn.softplus(-x), kept


@operator("aten.log_sigmoid_backward.default")
def _(upstream: Tensor, x: Tensor, _buffer: Tensor) -> Tensor:
    return widened(upstream) * ow.nn.sigmoid(-widened(x))


@operator("aten.softplus.default")
def _softplus(x: Tensor, beta: Any, threshold: Any) -> Tensor:
    x = widened(x)
    return choose(x * beta > threshold, x, ow.nn.softplus(x * beta) / beta)


@operator("aten.softplus_backward.default")
def _(upstream: Tensor, x: Tensor, beta: Any, threshold: Any) -> Tensor:
    return widened(upstream) * choose(widened(x) * beta > threshold, 1, ow.nn.sigmoid(widened(x) * beta))


@operator("aten.silu.default")
def _silu(x: Tensor) -> Tensor:
    return x * ow.nn.sigmoid(x) if ow.dtypes.is_complex(x.dtype) else ow.nn.silu(x)


@operator("aten.silu_backward.default")
def _(upstream: Tensor, x: Tensor) -> Tensor:
    return _gradient(ow.nn.silu, upstream, x)


@operator("aten.mish.default")
def _mish(x: Tensor) -> Tensor:
    return widened(x) * ow.tanh(ow.nn.softplus(widened(x)))


@operator("aten.mish_backward.default")
def _(upstream: Tensor, x: Tensor) -> Tensor:
    return _gradient(_mish, upstream, x)


@operator("aten.gelu.default")
def _(x: Tensor, *, approximate: str = "none") -> Tensor:
    return ow.nn.gelu(x, approximate == "tanh")


@operator("aten.gelu_backward.default")
def _(upstream: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    return _gradient(ow.nn.gelu, upstream, x, approximate == "tanh")


@operator("aten.glu.default")
def _(x: Tensor, axis: int) -> Tensor:
    value, gate = ow.split(widened(x), 2, axis)
    return value * ow.nn.sigmoid(gate)


@operator("aten._softmax.default")
def _(x: Tensor, axis: int, _half_to_float: bool) -> Tensor:
    return ow.nn.softmax(widened(x), reduced_axes(x, axis))


@operator("aten._safe_softmax.default")
def _(x: Tensor, axis: int, dtype: Any = None) -> Tensor:
    return ow.nn.softmax_or_zeros(widened(x if dtype is None else ow.astype(x, dtype)), reduced_axes(x, axis))


@operator("aten._softmax_backward_data.default")
def _(upstream: Tensor, y: Tensor, axis: int, _dtype: Any) -> Tensor:
    upstream, y = widened(upstream), widened(y)
    return y * (upstream - ow.sum(upstream * y, reduced_axes(y, axis), True))


@operator("aten._log_softmax.default")
def _(x: Tensor, axis: int, _half_to_float: bool) -> Tensor:
    return ow.nn.log_softmax(widened(x), reduced_axes(x, axis))


@operator("aten._log_softmax_backward_data.default")
def _(upstream: Tensor, y: Tensor, axis: int, _dtype: Any) -> Tensor:
    upstream, y = widened(upstream), widened(y)
    return upstream - ow.exp(y) * ow.sum(upstream, reduced_axes(y, axis), True)


def masked_softmax(x: Tensor, hidden: Tensor, axis: int | None, mask_type: int | None) -> Tensor:
    """A mask of type 1 hides keys, as (batch, keys). The others broadcast against the scores as they are."""
    if mask_type == 1 and hidden.ndim == 2 and x.ndim == 4:
        hidden = hidden[:, None, None, :]
    axes = reduced_axes(x, -1 if axis is None else axis)
    return ow.nn.softmax(choose(hidden != 0, -math.inf, widened(x)), axes)


@operator("aten.native_dropout.default")
def _(x: Tensor, rate: Any, training: bool | None) -> tuple[Tensor, Tensor]:
    if training is False:
        return x, ow.ones(x.shape, bool)
    kept = ow.random.uniform(size=x.shape, key=random_key()) >= rate
    scale = (
        ow.where(rate == 1, 0, 1 / (1 - rate)) if isinstance(rate, Tensor) else rate != 1 and 1 / (1 - rate)
    )
    return _dropped(x, kept, scale), kept


@operator("aten.native_dropout_backward.default")
def _dropped(x: Tensor, kept: Tensor, scale: Any) -> Tensor:
    """A product, since in PyTorch a NaN stays one where it is dropped."""
    return widened(x) * ow.astype(kept, widened(x).dtype) * scale
