"""Layer, RMS and weight normalisation, over the last axes or over all but one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import widened
from opweave_torch.table import operator


def _last_axes(x: Tensor, shape: Sequence[Any]) -> tuple[int, ...]:
    return tuple(range(x.ndim - len(shape), x.ndim))


def _mean(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return ow.sum(x, axes, True) / math.prod(x.shape[axis] for axis in axes)


def _scaled(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else x * widened(weight)


@operator("aten.native_layer_norm.default")
def layer_norm(
    x: Tensor, shape: Sequence[Any], weight: Tensor | None, bias: Tensor | None, epsilon: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the result, and each row's mean and reciprocal standard deviation."""
    x, axes = widened(x), _last_axes(x, shape)
    mean = _mean(x, axes)
    factor = ow.rsqrt(_mean(ow.square(x - mean), axes) + epsilon)
    y = _scaled((x - mean) * factor, weight)
    return y if bias is None else y + widened(bias), mean, factor


@operator("aten.native_layer_norm_backward.default")
def _(
    upstream: Tensor,
    x: Tensor,
    shape: Sequence[Any],
    mean: Tensor,
    factor: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> Any:
    upstream, factor, axes = widened(upstream), widened(factor), _last_axes(x, shape)
    standardized, pulled = (widened(x) - widened(mean)) * factor, _scaled(upstream, weight)
    dx = (pulled - _mean(pulled, axes) - standardized * _mean(pulled * standardized, axes)) * factor
    rows = tuple(range(x.ndim - len(shape)))
    return (
        dx if wanted[0] else None,
        ow.sum(upstream * standardized, rows) if wanted[1] and weight is not None else None,
        ow.sum(upstream, rows) if wanted[2] and bias is not None else None,
    )


@operator("aten._fused_rms_norm.default")
def _(x: Tensor, shape: Sequence[Any], weight: Tensor | None, epsilon: Any) -> Any:
    x = widened(x)
    epsilon = float(np.finfo(x.dtype).eps) if epsilon is None else epsilon
    factor = ow.rsqrt(_mean(ow.square(x), _last_axes(x, shape)) + epsilon)
    return _scaled(x * factor, weight), factor


@operator("aten._weight_norm_interface_backward.default")
def _(upstream: Tensor, direction: Tensor, length: Tensor, norm: Tensor, axis: int) -> Any:
    others = tuple(other for other in range(direction.ndim) if other != axis % direction.ndim)
    upstream, unit = widened(upstream), widened(direction) / norm
    along = ow.sum(upstream * unit, others, True)
    return (upstream - unit * along) * (widened(length) / norm), ow.reshape(along, length.shape)
